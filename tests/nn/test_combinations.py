"""Every pair of options trains, saves, reloads and decodes, or is refused with both named."""

import random
import re
from argparse import Namespace
from functools import cache
from itertools import combinations
from typing import NamedTuple

import pytest
import torch
from fairseq import options as fairseq_options
from fairseq import tasks

import depthplug
from depthplug import DepthplugError
from depthplug.base.errors import flag
from depthplug.nn.residuals import RESIDUALS
from tests.helpers import DEVICES, EOS, OURS, TRAINING, arguments, fairseq_train, random_shortlist

NARROW = "--encoder-embed-dim 16 --encoder-ffn-embed-dim 16 --encoder-attention-heads 1"
BASE = f"{OURS} {NARROW} --decoder-attention-heads 1 --max-tokens 60 --max-valid-steps 1"


class Option(NamedTuple):
    """Some flags, and those that go with them unless another option says otherwise."""

    own: dict
    companions: dict

    def is_named_in(self, message):
        return any(re.search(f"{flag(key)}(?![\\w-])", message) for key in self.flags)

    @property
    def flags(self):
        return {**self.companions, **self.own}


def option(companions=None, **own):
    return Option(own, companions or {})


EXITS = {"criterion": "exit_oracle_loss"}
GATES = {"criterion": "latent_depth_loss", "decoder_depth": 3}  # New gates select one layer.
REFINED = {"criterion": "refinement_loss", "refinement_passes": 2}
THOUGHTS = {**REFINED, "recurrence": "lrt", "thought_tokens": 1}
TRAINED = [
    *(option(residual=name) for name in RESIDUALS),
    *(option(criterion=f"{name}_loss") for name in ("nxm", "exit_oracle", "refinement")),
    option(criterion="label_smoothed_cross_entropy"),
    option(criterion="nxm_loss", nxm_mode="sampled", nxm_passes=2, nxm_exits_per_token=2),
    option(criterion="nxm_loss", nxm_distill=0.5),
    option(**EXITS, exit_mode="mixed", exit_paths=2),
    *(option(EXITS, halting=name) for name in ("sequence", "multinomial", "geometric")),
    option(exit_untied=True),
    *(option(GATES, latent_layers=name) for name in ("encoder", "decoder")),
    option(REFINED, recurrence="lrt"),
    option({"recurrence": "lrt"}, criterion="refinement_loss", interleaved_subsets=2),
    option(THOUGHTS, thought_tokens=1),
    option(THOUGHTS, recurrence="ponder"),
    *(option(THOUGHTS, **{key: True}) for key in ("no_kv_feedback", "no_cross_token_recurrence")),
    option(REFINED, loops=2),
    option({"gated_ffn": True, "rms_norm": True, "attention_head_dim": 32}, relative_buckets=4),
    option({"qk_norm": True, "no_bias": True, "rms_norm": True, "key_heads": 1}, rotary_base=99),
    option({"start_from_bos": True}, classifier_bias=True),
    option(shared_layers="both"),
    option(checkpoint_activations=True),
    option(encoder_layerdrop=0.3),
    option(decoder_layerdrop=0.3),
    option(task="depth_multilingual_translation"),
    option(autocast="bf16"),
    option({"fp16_init_scale": 1}, fp16=True),
]
DECODED = [
    option(encoder_depth=2),
    option(decoder_depth=2),
    option({"exit_thresholds": "0.02"}, exit_policy="confidence"),
    option(exit_policy="random"),
    option({**EXITS, "halting": "geometric"}, exit_policy="learned"),
    option({"beam": 1}, draft_depth=1),
    option({**THOUGHTS, "sample_thought_tokens": True}, decode_thoughts=0),
    option(shortlist="FILE"),
    option(precision="int8"),
    option(precision="bf16"),
]
OPTIONS = TRAINED + DECODED
DECODING = {"beam", "exit_thresholds", *(key for one in DECODED for key in one.own)}


def merged(places):
    chosen = [OPTIONS[place] for place in sorted(places)]
    layers = [*(one.companions for one in chosen), *(one.own for one in chosen)]
    return {key: value for layer in layers for key, value in layer.items()}


def are_alternatives(one, other):
    """Two values of one flag."""
    return any(other.own.get(key, value) != value for key, value in one.own.items())


@pytest.fixture(scope="module")
def refusal(multilingual_data):
    """What the task says to some options before it trains or decodes, or None."""
    argv = arguments(multilingual_data, TRAINING, BASE, "-s de -t en")
    base = fairseq_options.parse_args_and_arch(fairseq_options.get_training_parser(), argv)

    @cache
    def attempt(places):
        flags = merged(places)
        # Precision is chosen after training, and a shortlist is read only with the model.
        later = {"precision": None, "shortlist": None}
        later |= {"eval_bleu": bool(flags.keys() & DECODING), "eval_bleu_args": '{"beam": 1}'}
        args = Namespace(**{**vars(base), **flags, **later})
        args._name = args.task
        try:
            task = tasks.setup_task(args)
            task.build_model(Namespace(**{**vars(args), "_name": args.arch}))
            task.build_criterion(Namespace(**{**vars(args), "_name": args.criterion}))
        except DepthplugError as error:
            return str(error)
        return None

    return attempt


@pytest.fixture(scope="module")
def pairs():
    places = combinations(range(len(OPTIONS)), 2)
    return [frozenset(two) for two in places if not are_alternatives(*(OPTIONS[x] for x in two))]


def covering(accepted):
    """Seeded sets of options in which all pairs are `accepted`, and which hold each such pair."""
    draw, left = random.Random(1), set(accepted)
    while left:
        chosen = set(draw.choice(sorted(map(sorted, left))))
        while gains := {
            place: sum(frozenset({place, one}) in left for one in chosen) + draw.random() / 2
            for place in sorted(set(range(len(OPTIONS))) - chosen)
            if all(frozenset({place, one}) in accepted for one in chosen)
        }:
            if gains[best := max(gains, key=gains.get)] < 1:
                break
            chosen.add(best)
        left -= set(map(frozenset, combinations(chosen, 2)))
        yield chosen


@torch.no_grad()
def uncached_scores(translator, line, found, options):
    """Of a translation's tokens, from one pass over all of them at the exits that they took."""
    plan, (source,) = translator.plan(**options), translator.source_tokens(line)
    decoder, source = plan.model.decoder, translator.pad([source])
    tokens = source.new_tensor([[EOS, *map(decoder.dictionary.index, found.symbols)]])
    encoded = plan.model.encoder(source)
    if plan.policy.exit_policy == "fixed":
        states = decoder.decode_top(tokens[:, :-1], encoded)
    else:
        states = decoder.decode_path(tokens[:, :-1], encoded, source.new_tensor([found.exits]))
    logits = torch.stack(list(map(decoder.classify_at, states[0], found.exits))).float()
    if plan.shortlist is not None:
        logits.masked_fill_(~plan.shortlist.allowed(source), -torch.inf)
    return logits.log_softmax(dim=1).gather(1, tokens[0, 1:, None])[:, 0].tolist()


def train_and_decode(flags, data, lines, folder, device):
    options = {"beam": 2, "max_len_b": 5, **{k: v for k, v in flags.items() if k in DECODING}}
    trained = {key: value for key, value in flags.items() if key not in DECODING}
    words = [flag(key) if one is True else f"{flag(key)} {one}" for key, one in trained.items()]
    words += ["-s de -t en"] * ("task" not in flags)
    path = fairseq_train(data, folder, BASE, *words, device=device)
    precision = options.pop("precision", "fp32")
    translator = depthplug.load(path, device=device, precision=precision, target_lang="en")
    if "shortlist" in options:
        options["shortlist"] = folder / "shortlist.json"
        made = random_shortlist(756)
        made.write(options["shortlist"], translator.vocabulary)
    for line, found in zip(lines, translator.stream(lines, warn=False, **options), strict=True):
        expected = uncached_scores(translator, line, found, options)
        assert found.log_probs == pytest.approx(expected, abs=1e-4 if precision == "fp32" else 0.1)


@pytest.mark.script
@pytest.mark.parametrize("device", DEVICES)
def test_a_pair_works_or_is_named(pairs, refusal, multilingual_data, sources, tmp_path, device):
    refused = {two: refusal(two) for two in pairs if refusal(two)}
    assert 0 < len(refused) < len(pairs) / 2
    for two, message in refused.items():
        assert all(OPTIONS[place].is_named_in(message) for place in two), (merged(two), message)
    for number, chosen in enumerate(covering({*pairs} - {*refused})):
        print(merged(chosen))
        folder = tmp_path / str(number)
        train_and_decode(merged(chosen), multilingual_data, sources[:3], folder, device)
