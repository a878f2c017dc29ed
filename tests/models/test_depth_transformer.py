from argparse import Namespace
from dataclasses import fields

import pytest
import torch
from fairseq.models.transformer import TransformerConfig, TransformerModel
from omegaconf import OmegaConf

from depthplug import DepthplugError
from depthplug.formats.fairseq_config import flatten
from depthplug.losses.cell_weights import parse_cell_weights
from depthplug.losses.nxm import Batch, NxMLoss
from depthplug.models.architecture import given_options, resolve
from depthplug.models.config import DepthTransformerConfig
from depthplug.models.depth_transformer import DepthTransformerModel
from depthplug.search.batch import search
from depthplug.search.options import SearchOptions
from depthplug.search.plan import Plan
from tests.helpers import (
    DEVICES,
    gradients,
    logits,
    model_pair,
    random_batch,
    small_model,
    stock_config,
    stub_task,
)

POST = {"encoder_normalize_before": False, "decoder_normalize_before": False}
VARIANTS = [
    {},
    POST,
    {"encoder_normalize_before": False},
    {"share_all_embeddings": True},
    {"share_decoder_input_output_embed": True, **POST},
    {"encoder_learned_pos": True, "decoder_learned_pos": True, "max_source_positions": 30},
    {"no_token_positional_embeddings": True},
    {"no_scale_embedding": True, "layernorm_embedding": True},
    {"decoder_embed_dim": 9, "decoder_attention_heads": 3, "decoder_ffn_embed_dim": 10},
    *(
        {"activation_fn": one}
        for one in ("gelu", "gelu_accurate", "tanh", "relu_squared", "linear")
    ),
]


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_logits_gradients_and_names_are_stock_fairseqs(variant):
    (stock, ours), batch = model_pair(**variant), random_batch()
    found, expected = logits(ours, batch), logits(stock, batch)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    found, expected = gradients(ours, found.mean()), gradients(stock, expected.mean())
    assert list(found) == list(expected)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)
    with torch.no_grad():
        before = logits(stock, batch)
        stock.load_state_dict(ours.state_dict())
        assert torch.equal(logits(stock, batch), before)
        torch.testing.assert_close(logits(ours, batch), before, atol=1e-4, rtol=1e-4)


def test_initial_weights_have_stock_fairseqs_spread():
    sizes = {"encoder_embed_dim": 128, "decoder_embed_dim": 64, "encoder_ffn_embed_dim": 256}
    stock, ours = (
        dict(kind.build_model(stock_config(**sizes), stub_task(500)).named_parameters())
        for kind in (TransformerModel, DepthTransformerModel)
    )
    for name, parameter in stock.items():
        tolerance = 0.05 if parameter.dim() == 2 else 0.4
        assert ours[name].std().item() == pytest.approx(parameter.std().item(), rel=tolerance), name


def test_weights_under_the_names_of_old_fairseq_versions_load():
    stock, ours = model_pair(**POST)
    old = stock.state_dict()
    old["decoder.embed_out"] = old.pop("decoder.output_projection.weight")
    for name in [one for one in old if ".q_proj." in one]:
        parts = [old.pop(name.replace("q_proj", f"{part}_proj")) for part in "qkv"]
        old[name.replace("q_proj.", "in_proj_")] = torch.cat(parts)
    for name in [one for one in old if one.startswith("encoder.") and "_layer_norm" in one]:
        numbered = name.replace("self_attn_layer_norm", "layer_norms.0")
        old[numbered.replace("final_layer_norm", "layer_norms.1")] = old.pop(name)
    for part in "in_proj", "out_proj", "fc1", "fc2":  # as in 0.12.2
        old.update({f"encoder.layers.1.{part}_{x}": torch.zeros(3) for x in ("weight", "bias")})
    fresh = small_model(seed=5, **POST)
    fresh.load_state_dict(old)
    torch.testing.assert_close(fresh.state_dict(), ours.state_dict())


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("adaptive_softmax_cutoff", "10,20"),
        ("cross_self_attention", True),
        ("no_cross_attention", True),
        ("no_decoder_final_norm", True),
        ("quant_noise_pq", 0.1),
        ("decoder_output_dim", 8),
        ("encoder_layers_to_keep", "0,1"),
        ("activation_fn", "mish"),
        ("encoder_attention_heads", 5),
        ("decoder_layers", 0),
        ("residual", "sideways"),
        ("dropout", 1.5),
    ],
)
def test_unsupported_options_are_refused_by_name(option, value):
    with pytest.raises(DepthplugError, match="--" + option.replace("_", "-")):
        resolve(*given_options(stock_config(**{option: value}), trained=True))


def test_embedding_files_are_refused_for_training_but_their_checkpoints_decode():
    config = stock_config(decoder_embed_path="vectors.txt")
    assert given_options(config, trained=True) == given_options(stock_config(), trained=True)
    with pytest.raises(DepthplugError, match="--decoder-embed-path"):
        given_options(config, trained=False)


def test_every_stock_option_is_supported_refused_or_without_effect():
    without_effect = {
        # They only tune an option that is refused.
        *("adaptive_softmax_dropout", "adaptive_softmax_factor", "tie_adaptive_proj"),
        *("base_sublayers", "base_shuffle", "quant_noise_pq_block_size"),
        # They do not change what the stock model computes.
        *("min_params_to_wrap", "export", "char_inputs"),
        "relu_dropout",  # another name of activation_dropout
    }
    ours = {field.name for field in fields(DepthTransformerConfig)}
    stock = set()
    for field in fields(TransformerConfig):
        value = getattr(TransformerConfig(), field.name)
        nested = [f"{field.name}_{one}" for one in getattr(value, "__dataclass_fields__", ())]
        stock.update(nested or [field.name])
    assert {name for name in stock - ours if not name.endswith("_name")} == without_effect


def test_a_nested_hydra_config_reads_like_flags():
    nested = {"_name": "transformer", "encoder": {"layers": 2}, "quant_noise": {"pq": 0.0}}
    assert flatten(OmegaConf.create(nested))["encoder_layers"] == 2
    assert resolve(*given_options(OmegaConf.create(nested), trained=True)).encoder_layers == 2


@pytest.mark.parametrize(
    ("preset", "encoder", "decoder"),
    [
        ("depth_transformer", (512, 2048, 8, "post"), (512, 2048, 8, "post")),
        ("depth_transformer_tiny", (128, 512, 4, "pre"), (128, 512, 4, "pre")),
        ("depth_transformer_iwslt_de_en", (512, 1024, 4, "post"), (256, 1024, 4, "post")),
        ("depth_transformer_big", (1024, 4096, 16, "post"), (1024, 4096, 16, "post")),
    ],
)
def test_presets_fill_in_every_field_that_a_config_lacks(preset, encoder, decoder):
    options = resolve(*given_options(Namespace(_name=preset), trained=True))
    for stack, expected in ("encoder", encoder), ("decoder", decoder):
        config = options.stack(stack)
        assert (config.width, config.ffn_width, config.heads, config.residual) == expected
        assert config.layers == 6


def test_residual_overrides_the_preset_for_both_stacks():
    options = resolve("depth_transformer_tiny", {"residual": "post"})
    assert {options.stack(one).residual for one in ("encoder", "decoder")} == {"post"}


def test_no_flag_has_a_default_of_true():
    assert not any(field.default for field in fields(DepthTransformerConfig))


def train_and_search(model, batch):
    loss = NxMLoss(parse_cell_weights("*+3=0", 3, 3), smoothing=0.1)
    stacks = model.train().encoder, model.decoder
    total = loss.exact(*stacks, batch).loss + loss.sampled(*stacks, batch, exits_per_token=1).loss
    total.backward()
    model.prepare_for_inference_()
    options = SearchOptions(beam=2, no_repeat_ngram_size=2, min_len=2)
    found = search([Plan(model)] * 2, batch.src_tokens, options, [3, 9, 5, 9, 7], [[5]] * 5)
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    return total, [best[0].tokens for best in found]


def test_every_tensor_takes_its_device_from_the_inputs():
    results = []
    for default in "cpu", "meta":
        model = small_model(types=2000, dropout=0.1, attention_dropout=0.1)
        batch = random_batch()
        with torch.device(default):
            results.append(train_and_search(model, batch))
    assert results[0] == results[1]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("device", DEVICES)
def test_half_precision_stays_finite_and_close(device, dtype):
    batch = Batch(*(part.to(device) for part in random_batch(left_pad_target=True)))
    expected, _ = train_and_search(small_model().to(device), batch)
    total, outputs = train_and_search(small_model().to(device, dtype), batch)
    assert total.item() == pytest.approx(expected.item(), rel=0.03)
    assert all(tokens[0] == 5 for tokens in outputs)
