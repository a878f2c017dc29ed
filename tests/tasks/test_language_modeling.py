import json
import logging
import math
from argparse import Namespace

import pytest
import torch
from fairseq import checkpoint_utils, options
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.models.transformer_lm import TransformerLanguageModel, base_lm_architecture
from fairseq_cli import eval_lm

from depthplug import DepthplugError
from depthplug.models.language_model import DepthLM
from depthplug.nn.residuals import RESIDUALS
from tests.helpers import (
    EOS,
    TRAINING,
    arguments,
    logged,
    record_rows,
    stub_task,
    train_in_process,
)

TASK = "--task depth_language_modeling --tokens-per-sample 32"
MODEL = (
    f"{TASK} --arch depth_transformer_lm --decoder-layers 3 --decoder-embed-dim 32 "
    "--decoder-ffn-embed-dim 64 --decoder-attention-heads 2 --criterion nxm_loss"
)
SIZES = {"decoder_layers": 2, "decoder_embed_dim": 12, "decoder_attention_heads": 2}


def train(data, folder, *flags):
    plain = TRAINING.replace("--label-smoothing 0.1", "")
    train_in_process(arguments(data, plain, MODEL, "--save-dir", folder, *flags))
    return folder / "checkpoint_last.pt"


def evaluate(data, path, *flags):
    argv = arguments(data, "--cpu --num-workers 0 --path", path, TASK, *flags)
    parsed = options.parse_args_and_arch(options.get_eval_lm_parser(), argv)
    return eval_lm.main(convert_namespace_to_omegaconf(parsed))


def small_lm(**changes):
    torch.manual_seed(0)
    config = Namespace(arch="depth_transformer_lm", decoder_ffn_embed_dim=16, **SIZES, **changes)
    return DepthLM.build_model(config, stub_task()).eval()


@pytest.fixture(scope="module")
def trained(text, tmp_path_factory):
    """Only its top exit is trained, so that the others differ from it."""
    flags = "--max-update 40 --residual block-attnres --criterion cross_entropy"
    return train(text, tmp_path_factory.mktemp("lm"), flags)


def test_pre_norm_is_fairseqs_language_model():
    ours, tokens = small_lm(), torch.randint(4, 40, (3, 5))
    config = Namespace(decoder_ffn_embed_dim=16, max_target_positions=64, **SIZES)
    config.no_decoder_final_norm = False
    base_lm_architecture(config)
    stock = TransformerLanguageModel.build_model(config, stub_task()).eval()
    ours.load_state_dict(stock.state_dict())
    torch.testing.assert_close(ours(tokens)[0], stock(tokens)[0])


@pytest.mark.parametrize("design", RESIDUALS)
@torch.no_grad()
def test_step_by_step_equals_whole_samples(design):
    model, tokens, state = small_lm(residual=design).double(), torch.randint(4, 40, (3, 4)), {}
    for parameter in model.parameters():
        parameter.add_(0.2 * torch.randn_like(parameter))
    steps = [model.decoder(tokens[:, : n + 1], incremental_state=state)[0] for n in range(4)]
    torch.testing.assert_close(torch.cat(steps, dim=1), model(tokens)[0])


@pytest.mark.parametrize(
    ("flags", "key"),
    [
        ("--criterion cross_entropy --residual moda", "ppl"),
        ("--nxm-mode sampled --nxm-exits-per-token 2 --nxm-distill 0.3 --exit-untied", "loss_1"),
        ("--criterion exit_oracle_loss --residual mhc --fp16 --fp16-init-scale 2", "loss_2"),
        ("--criterion latent_depth_loss --latent-layers decoder --residual hc", "gate_kl"),
    ],
)
def test_it_learns(text, tmp_path, caplog, flags, key):
    with caplog.at_level(logging.INFO):
        train(text, tmp_path, flags, "--max-update 15")
    last = logged(caplog, "valid")[-1]
    assert float(last["valid_ppl"]) < 100  # Half of chance
    assert f"valid_{key}" in last


def test_fairseq_and_score_agree_at_each_depth(trained, text, cli, tmp_path):
    found = []
    for depth in "", "--decoder-depth 1":
        cli("score", trained, "--input", text / "text/test.en", depth, "--out", tmp_path / "score")
        found.append(json.loads((tmp_path / "score").read_text())["perplexity"])
        assert float(evaluate(text, trained, depth)["perplexity"]) == pytest.approx(found[-1], 1e-4)
    assert not math.isclose(*found, rel_tol=1e-3)


@pytest.mark.parametrize("mode", ["eos", "complete"])
def test_score_takes_the_samples_of_training(mode, text, cli, tmp_path):
    flags = f"--sample-break-mode {mode} --tokens-per-sample 90"
    path = train(text, tmp_path, flags)
    cli("score", path, "--input", text / "text/test.en", "--out", tmp_path / "score")
    expected = float(evaluate(text, path, flags)["perplexity"])
    assert json.loads((tmp_path / "score").read_text())["perplexity"] == pytest.approx(
        expected, 1e-4
    )


def test_fairseqs_search_goes_on_from_a_prompt_at_the_chosen_depth(trained):
    (model,), _, task = checkpoint_utils.load_model_ensemble_and_task(
        [str(trained)], {"decoder_depth": 2}
    )
    model.prepare_for_inference_()
    calls, prompt = record_rows(model.decoder.layers), torch.tensor([[EOS, 9, 12]])
    sample = {"net_input": {"src_tokens": prompt, "src_lengths": torch.tensor([3])}}
    generator = task.build_generator([model], Namespace(beam=2, max_len_b=6))
    best = task.inference_step(generator, [model], sample)[0][0]
    assert list(map(bool, calls)) == [True, True, False]
    scores = model(torch.cat([prompt[0, :1], best["tokens"][:-1]])[None])[0][0].log_softmax(dim=1)
    torch.testing.assert_close(
        best["positional_scores"], scores[range(len(scores)), best["tokens"]]
    )


def test_probe(trained, text, cli, cli_error, tmp_path):
    flags = trained, "--source", text / "text/test.en", "--out", tmp_path
    assert "decoder: " in cli("probe", *flags, "--probes causal routes")
    found = json.loads((tmp_path / "probe.json").read_text())["stacks"]
    assert set(found["decoder"]) - {"residual", "layers", "loss"} == {
        *("causal_score", "causal_share", "depth_weights")
    }
    assert "has none" in cli_error("probe", *flags, "--stack encoder")


def test_mistakes(trained, text, cli_error, tmp_path):
    assert "is a language model, but a translation" in cli_error("translate", trained)
    assert "allows 1 to 3" in cli_error("score", trained, "--decoder-depth 4")
    assert "has no encoder" in cli_error("score", trained, "--encoder-depth 1")
    assert "is no translation model" in cli_error("score", trained, "--reference x")
    with pytest.raises(DepthplugError, match="pass --tokens-per-sample 32"):
        evaluate(text, trained, "--tokens-per-sample 64")
    for flags, message in (
        ("--decoder-depth 2", "--decoder-depth is for evaluation"),
        ("--add-bos-token", "--add-bos-token is not supported"),
        ("--adaptive-input", "--adaptive-input is not supported"),
        ("--arch depth_transformer", "is a translation model, but a language model is needed"),
    ):
        with pytest.raises(DepthplugError, match=message):
            train(text, tmp_path, flags)
