"""fairseq-generate and fairseq-interactive with the plugin."""

import copy
import os
import shutil
from itertools import product

import pytest
import torch
from fairseq.search import BeamSearch

import depthplug
from depthplug import DepthplugError
from depthplug.cli.main import main
from depthplug.evaluation.decoding import tally_of
from depthplug.text.lines import read_lines
from tests.helpers import (
    BIN,
    ROOT,
    SMALL,
    arguments,
    fairseq_generate,
    fairseq_train,
    printed_hypotheses,
    read_checkpoint,
    run,
)

TASK = "--task depth_translation"
AT_2_1 = f"{TASK} --encoder-depth 2 --decoder-depth 1"
TIE = 5e-5  # about ten steps of fp32 at a total log-probability of -50


def assert_same_output(found, expected):
    assert [row[:2] for row in found] == [row[:2] for row in expected]
    assert [row[2] for row in found] == pytest.approx([row[2] for row in expected], abs=1e-3)
    assert found


@pytest.fixture(scope="module")
def cut_checkpoint(stock_checkpoint, tmp_path_factory):
    """The stock checkpoint with only its first 2+1 layers."""
    state = copy.deepcopy(read_checkpoint(stock_checkpoint))
    vars(state["cfg"]["model"]).update(encoder_layers=2, decoder_layers=1)
    higher = "encoder.layers.2.", "decoder.layers.1.", "decoder.layers.2."
    state["model"] = {k: v for k, v in state["model"].items() if not k.startswith(higher)}
    path = tmp_path_factory.mktemp("cut") / "cut.pt"
    torch.save(state, path)
    return path


@pytest.mark.parametrize(
    "flags",
    [
        "--beam 1",
        "--beam 4 --nbest 4 --lenpen 0.6 --unkpen 1 --min-len 9 --no-repeat-ngram-size 2",
        "--max-len-a 0.5 --max-len-b 2 --batch-size 5",
        "--prefix-size 3",
        "--score-reference",
        "--sampling --sampling-topk 1 --beam 2 --nbest 2",
        "--beam 4 --diverse-beam-groups 2",
    ],
)
def test_a_depth_gives_what_fairseq_gives_for_those_layers(
    data, stock_checkpoint, cut_checkpoint, flags
):
    expected = fairseq_generate(data, cut_checkpoint, flags)
    assert_same_output(fairseq_generate(data, stock_checkpoint, AT_2_1, flags), expected)


def test_an_ensemble_of_a_stock_and_a_plugin_checkpoint(data, stock_checkpoint, checkpoint):
    both = f"{stock_checkpoint}{os.pathsep}{checkpoint}"
    assert_same_output(fairseq_generate(data, both, TASK), fairseq_generate(data, both))


@pytest.mark.parametrize("flag", ["--fp16", "--precision bf16"])
def test_half_precision(data, checkpoint, flag):
    found, expected = (fairseq_generate(data, checkpoint, TASK, one) for one in (flag, ""))
    assert found != expected
    # Rounding may turn a close choice, after which the two scores are of different texts.
    same = [(one, other) for one, other in zip(found, expected, strict=True) if one[1] == other[1]]
    assert len(same) > len(found) / 2
    assert [one[2] for one, _ in same] == pytest.approx([other[2] for _, other in same], abs=0.05)


def test_a_language_model_is_fused_at_the_chosen_depth(
    data, stock_checkpoint, cut_checkpoint, tmp_path
):
    text = shutil.copytree(data, tmp_path / "text")
    shutil.copy(data / "dict.en.txt", text / "dict.txt")
    for split, end in product(("train", "valid"), ("bin", "idx")):
        shutil.copy(data / f"{split}.de-en.en.{end}", text / f"{split}.{end}")
    flags = (
        "--task language_modeling --arch transformer_lm --decoder-layers 1 --decoder-embed-dim 8 "
        "--decoder-input-dim 8 --decoder-output-dim 8 --tokens-per-sample 64 --disable-validation"
    )
    fairseq_train(text, tmp_path, flags, "--criterion label_smoothed_cross_entropy")
    fusion = "--max-len-b 8 --lm-weight 0.3 --lm-path", tmp_path / "checkpoint_last.pt"
    found = fairseq_generate(text, stock_checkpoint, AT_2_1, *fusion)
    assert_same_output(found, fairseq_generate(text, cut_checkpoint, *fusion))
    assert found != fairseq_generate(text, stock_checkpoint, AT_2_1, "--max-len-b 8")


def interactive(data, checkpoint, flags, lines, **options):
    paths = "--path", checkpoint, "--sentencepiece-model", data / "sentencepiece.model"
    shared = "--cpu --bpe sentencepiece --buffer-size 2000 --batch-size 64 --user-dir"
    text = "".join(f"{line}\n" for line in lines).encode()
    command = BIN / "fairseq-interactive", data, *paths, shared, ROOT / "depthplug", flags
    return run(*command, stdin=text, **options)


def test_fairseq_interactive_agrees_with_the_api(data, checkpoint, translator, sources):
    flags = f"{TASK} --encoder-depth 2 --exit-policy confidence --exit-thresholds 0.6"
    done = interactive(data, checkpoint, flags, sources)
    options = {"encoder_depth": 2, "exit_policy": "confidence", "exit_thresholds": 0.6}
    expected = list(translator.stream(sources, **options, bare=True))
    assert [row[1] for row in printed_hypotheses(done.stdout, "D-")] == [
        one.text for one in expected
    ]
    assert str(tally_of(expected)) in done.stdout + done.stderr


@pytest.mark.usefixtures("warm")
def test_constraints(data, checkpoint, sources):
    done = interactive(data, checkpoint, f"{AT_2_1} --constraints", [f"{sources[0]}\thungry king"])
    assert "hungry king" in printed_hypotheses(done.stdout, "D-")[0][1]


@pytest.mark.usefixtures("warm")
def test_fairseqs_commands_report_a_mistake_in_one_line(data, checkpoint):
    done = interactive(data, checkpoint, f"{TASK} --encoder-depth 7", ["x"], check=False)
    assert done.returncode != 0
    assert "Traceback" not in done.stderr
    assert done.stderr.splitlines()[-1] == (
        "fairseq-interactive: error: --encoder-depth 7 is out of range: this model allows 1 to 3"
    )


def test_mistakes(data, checkpoint, tmp_path):
    (tmp_path / "cut.pt").write_bytes(checkpoint.read_bytes()[:5000])
    for path, flags, message in (
        (tmp_path / "none.pt", "", "not found"),
        (tmp_path / "cut.pt", "", "cut off"),
        (checkpoint, "--print-alignment hard", "--print-alignment is not supported"),
        (checkpoint, "--precision int4", "must be one of fp32, fp16, bf16"),
        (checkpoint, "--model-overrides {'encoder_layers_to_keep':'0'}", "use --encoder-depth"),
    ):
        with pytest.raises(DepthplugError, match=message):
            fairseq_generate(data, path, TASK, flags)


@pytest.mark.parametrize("beam", [1, 5])
def test_a_stock_model_of_real_text_gives_fairseqs_translations(real_stock_model, beam, tied):
    """A line may differ only if fairseq's own search met a tie in it, which rounding decides."""
    data, checkpoint, lines = real_stock_model
    flags = f"--beam {beam} --nbest {min(beam, 2)} --max-len-b 20 --post-process sentencepiece"
    expected = {}
    for line, text, score in fairseq_generate(data, checkpoint, flags):
        if line not in expected:
            expected[line], best = text, score
        elif best - score < TIE:
            tied.add(line)
    found = depthplug.load(checkpoint, data=data).translate(
        lines, beam=beam, max_len_b=20, bare=True
    )
    different = {line for line, text in enumerate(found) if text != expected[line]}
    assert different <= tied
    assert len(different) <= 0.005 * len(lines)
    assert len(tied) < 0.2 * len(lines)
    assert len(set(found)) > 20


@pytest.fixture
def tied(monkeypatch):
    """The sentences in which two candidates of fairseq's beam search have had the same score."""
    sentences, original = set(), BeamSearch.step

    def step(search, number, lprobs, scores, tokens, ids):
        candidates = original(search, number, lprobs, scores, tokens, ids)
        sentences.update(ids[candidates[0].diff().gt(-TIE).any(dim=1)].tolist())
        return candidates

    monkeypatch.setattr(BeamSearch, "step", step)
    return sentences


@pytest.fixture(scope="module")
def real_stock_model(real_data, tmp_path_factory):
    """Post-norm, with learned positions, trained briefly on Multi30k's validation set."""
    folder, raw = tmp_path_factory.mktemp("real"), real_data / "multi30k"
    splits = "--train", raw / "val", "--valid", raw / "val", "--test", raw / "test_2016_flickr"
    assert (
        main(arguments("prepare -s de -t en --vocab-size 600 --out", folder / "bin", *splits)) == 0
    )
    flags = (
        f"--arch transformer {SMALL} --encoder-layers 1 --decoder-layers 2 --decoder-learned-pos "
        "--criterion label_smoothed_cross_entropy --max-update 250 --lr 5e-3 --disable-validation"
    )
    trained = fairseq_train(folder / "bin", folder, flags)
    return folder / "bin", trained, list(read_lines(raw / "test_2016_flickr.de.gz"))
