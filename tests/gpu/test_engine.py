"""The engine on a GPU against the CPU. `scripts/gpu.sh` runs these, which need only PyTorch.

With DEPTHPLUG_TEST_DEVICE=cpu they compare the CPU's kernels with its plain model, as CI does.
"""

import copy
import os
import unittest
import warnings
from concurrent.futures import ThreadPoolExecutor
from statistics import mean

import torch
from torch.profiler import ProfilerActivity, profile

from depthplug.kernels.packing import pack
from depthplug.losses.cell_weights import parse_cell_weights
from depthplug.losses.nxm import Batch, NxMLoss
from depthplug.nn.masks import padded
from depthplug.nn.model import TranslationModel
from depthplug.nn.presets import resolve
from depthplug.nn.residuals import RESIDUALS
from depthplug.search.batch import search
from depthplug.search.beam import STEPS_PER_WAIT
from depthplug.search.options import Draft, SearchOptions
from depthplug.search.plan import Plan
from depthplug.search.policy import Policy
from depthplug.search.shortlist import Shortlist
from depthplug.text.dictionary import Dictionary

DEVICE = torch.device(os.environ.get("DEPTHPLUG_TEST_DEVICE", "cuda"))
TYPES, PAD, EOS = 61, 1, 2
SIZES = {"encoder_embed_dim": 64, "encoder_ffn_embed_dim": 72, "encoder_layers": 2}
needs_cuda = unittest.skipUnless(DEVICE.type == "cuda", "needs a GPU")


def plain_model(**options):
    torch.manual_seed(0)
    words = Dictionary("".join(f"{one} 1\n" for one in range(4, TYPES)))
    sizes = {**SIZES, "decoder_layers": 3, "dropout": 0.0, "share_all_embeddings": False}
    config = resolve("depth_transformer_tiny", {**sizes, **options})
    model = TranslationModel.from_options(config, words, words).eval()
    model.decoder.output_projection.weight.data[EOS] *= 2  # so that outputs end at many lengths
    return model


def packed(model, precision="fp32"):
    model = copy.deepcopy(model).to(DEVICE)
    model.set_precision(precision)
    pack(model)
    return model


def sources(count, longest=9, seed=0):
    generator = torch.Generator().manual_seed(seed)
    lengths = torch.randint(1, longest, (count,), generator=generator).tolist()
    rows = [torch.randint(4, TYPES, (one,), generator=generator).tolist() for one in lengths]
    return padded([[*one, EOS] for one in rows], PAD, torch.device("cpu"), left=True)


def outputs(model, tokens, limit=12, plan=(), **options):
    plans, tokens = [Plan(model, **dict(plan))], tokens.to(model.decoder.device)
    found = search(plans, tokens, SearchOptions(**options), [limit] * len(tokens))
    return [best[0] for best in found]


@unittest.skipUnless(DEVICE.type == "cpu" or torch.cuda.is_available(), "needs a GPU")
class Engine(unittest.TestCase):
    def check(self, model, fast, tokens, **options):
        found, expected = (outputs(one, tokens, **options) for one in (fast, model))
        assert [(x.tokens, x.exits) for x in found] == [(x.tokens, x.exits) for x in expected]
        torch.testing.assert_close(
            *([x.score for x in one] for one in (found, expected)), atol=1e-3, rtol=0
        )

    def test_batches_of_many_shapes_share_one_model(self):
        """Some find a graph that an earlier one has left, and the longest outgrow their cache."""
        model = plain_model()
        fast = packed(model)
        for seed, (count, longest) in enumerate([(5, 9), (1, 9), (6, 9), (5, 30), (1, 9)]):
            for options in {"beam": 1}, {"beam": 4}, {"beam": 2, "min_len": 40, "limit": 45}:
                self.check(model, fast, sources(count, longest, seed), **options)

    def test_every_way_to_search(self):
        model = plain_model()
        shortlist = Shortlist(torch.arange(TYPES) < 20, torch.randint(4, TYPES, (TYPES, 2)))
        for options in (
            {"no_repeat_ngram_size": 2, "unkpen": 1.0, "temperature": 0.8},
            {"plan": {"policy": Policy(encoder_depth=1, decoder_depth=2)}},
            {"plan": {"policy": Policy(exit_policy="random")}},
            {"plan": {"policy": Policy(exit_policy="confidence", exit_thresholds=(0.12,))}},
            {"plan": {"shortlist": shortlist}},
            {"plan": {"draft": Draft(1)}, "beam": 1},
        ):
            with self.subTest(options):
                self.check(model, packed(model), sources(5), **options)

    def test_every_kind_of_model(self):
        kinds = [{"residual": name} for name in RESIDUALS]
        kinds += [
            {"recurrence": "lrt", "thought_tokens": 1},
            {"loops": 2},
            {"activation_fn": "gelu"},
            {"rotary_base": 100.0, "key_heads": 2, "qk_norm": True, "no_bias": True},
        ]
        for options in kinds:
            with self.subTest(options):
                model = plain_model(**options)
                self.check(model, packed(model), sources(3), beam=2, limit=6)

    def test_narrow_precisions_stay_close(self):
        model, tokens = plain_model(), sources(16)
        expected = mean(one.score for one in outputs(model, tokens))
        for precision in "fp16", "bf16", "int8":
            found = mean(one.score for one in outputs(packed(model, precision), tokens))
            assert 0 < abs(found - expected) < 0.05, precision

    def test_threads_share_a_model(self):
        fast, batches = packed(plain_model()), [sources(4, seed=seed) for seed in range(8)]

        def tokens(batch):
            return [one.tokens for one in outputs(fast, batch)]

        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(tokens, batches)) == list(map(tokens, batches))

    def test_the_loss_and_its_gradients(self):
        loss = NxMLoss(parse_cell_weights(None, 2, 3), smoothing=0.1)
        target, found = sources(5, seed=1), []
        for device, dtype in ("cpu", torch.float32), (DEVICE, torch.float32), (DEVICE, torch.half):
            model = plain_model().to(device, dtype).train()
            batch = Batch(*(one.to(device) for one in (sources(5), target.roll(1, 1), target)))
            total = loss.exact(*model.parts, batch).loss
            gradients = torch.autograd.grad(total, list(model.parameters()))
            found.append(torch.cat([x.flatten().float().cpu() for x in (total, *gradients)]))
        assert (found[1] - found[0]).norm() < 1e-4 * found[0].norm()
        assert (found[2] - found[0]).norm() < 2e-2 * found[0].norm()

    @needs_cuda
    def test_steps_are_graphs_that_seldom_wait(self):
        fast, tokens = packed(plain_model(), "fp16"), sources(4).to(DEVICE)

        def waits(steps):
            options = {"beam": 4, "min_len": steps - 1, "limit": steps - 1}
            outputs(fast, tokens, **options)
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                torch.cuda.set_sync_debug_mode("warn")
                try:
                    outputs(fast, tokens, **options)
                finally:
                    torch.cuda.set_sync_debug_mode("default")
            return sum("called a synchronizing" in str(one.message) for one in caught)

        assert waits(28) - waits(12) == 16 // STEPS_PER_WAIT
        assert fast.decoder.graphs._entries

    @needs_cuda
    def test_attention_is_fused(self):
        with profile(activities=[ProfilerActivity.CPU]) as found:
            outputs(packed(plain_model(), "fp16"), sources(4))
        kinds = {one.name for one in found.events() if "_scaled_dot_product" in one.name}
        assert kinds
        assert not any("math" in one or "cudnn" in one for one in kinds), kinds
