"""fairseq's commands, with the text pipeline of the checkpoint."""

import shutil
import sys
from pathlib import Path

import pytest
import sacrebleu

import depthplug
from depthplug import DepthplugError
from tests.helpers import (
    BIN,
    OURS,
    ROOT,
    TRAINING,
    fairseq_interactive,
    fairseq_train,
    lines_of,
    logged,
    run,
    write_lines,
)

TASK = "--task depth_translation"


@pytest.fixture
def dictionaries(data, tmp_path):
    """A folder that tells nothing of the pipeline."""
    for path in data.glob("dict.*"):
        shutil.copy(path, tmp_path)
    return tmp_path


def test_interactive_gives_the_nbest_lists_of_translate(
    translator, checkpoint, dictionaries, sources
):
    lines = [sources[0], "", " ".join(sources[1:4]), "Der Hund sieht ☕."]
    text = write_lines(dictionaries / "text", lines)
    flags = TASK, "-s de -t en --nbest 2 --decoder-depth 2 --buffer-size 3 --batch-size 2"
    theirs = fairseq_interactive(dictionaries, checkpoint, text, *flags)
    ours = translator.translate(
        lines, nbest=2, decoder_depth=2, max_len_b=40, bare=True, split_sentences=True
    )
    assert [one[:2] for one in theirs] == [(i, x.text) for i, best in enumerate(ours) for x in best]


def test_steps_that_the_user_takes_are_not_taken_twice(
    translator, checkpoint, data, sources, tmp_path
):
    expected = translator.translate(sources[:3], max_len_b=40, bare=True)
    pieces = (" ".join(translator.codec.source_text.encode(one)) for one in sources[:3])
    by_fairseq = "--bpe sentencepiece --sentencepiece-model", data / "sentencepiece.model"
    for lines, flags in (
        (pieces, ()),
        (sources[:3], by_fairseq),
        (sources[:3], ["--tokenizer space"]),
    ):
        found = fairseq_interactive(
            data, checkpoint, write_lines(tmp_path / "a", lines), TASK, *flags
        )
        assert [one[1] for one in found] == expected


def test_raw_text_is_refused_where_no_subword_model_is_known(stock_checkpoint, dictionaries):
    text = write_lines(dictionaries / "text", ["Die Königinnen schlafen."])
    with pytest.raises(DepthplugError, match="no subword model is known"):
        fairseq_interactive(dictionaries, stock_checkpoint, text, TASK, "-s de -t en")


def test_constraints_are_raw_text_too(checkpoint, data, sources, tmp_path):
    text = write_lines(tmp_path / "text", [f"{sources[0]}\tgarden gate"])
    ((_, found, _),) = fairseq_interactive(data, checkpoint, text, TASK, "--constraints ordered")
    assert "garden gate" in found


@pytest.mark.parametrize("flags", ["", "--eval-tokenized-bleu"])
def test_eval_bleu_is_that_of_the_raw_text(checkpoint, data, corpus, tmp_path, caplog, flags):
    search = "--eval-bleu --eval-bleu-args", '{"beam":2,"max_len_b":30}'
    with caplog.at_level("INFO"):
        path = fairseq_train(
            data, tmp_path, OURS, flags, *search, "--lr 1e-5 --finetune-from-model", checkpoint
        )
    outputs = depthplug.load(path).translate(
        lines_of(corpus / "valid.de"), beam=2, max_len_b=30, bare=True
    )
    tokenize = "none" if flags else "13a"
    score = sacrebleu.corpus_bleu(outputs, [lines_of(corpus / "valid.en")], tokenize=tokenize).score
    assert float(logged(caplog, "valid")[-1]["valid_bleu"]) == round(score, 2) > 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--decoder-depth 1", "--decoder-depth has no effect here without --eval-bleu"),
        ("--precision int8 --eval-bleu", "--precision has no effect here"),
        ("--eval-bleu --eval-bleu-args beam=1", "--eval-bleu-args beam=1: must be JSON"),
    ],
)
def test_training_refuses_flags_that_it_would_ignore(data, tmp_path, flags, message):
    with pytest.raises(DepthplugError, match=message):
        fairseq_train(data, tmp_path, OURS, flags)


@pytest.mark.parametrize(
    ("flags", "stdin", "message"),
    [
        ("--decoder-depth 1 --decoder-depth=2", b"", "--decoder-depth is given twice, as 1 and 2"),
        ("--model-overrides {", b"", "--model-overrides {: must be a Python dict"),
        ("--sampling", b"", "--sampling requires --nbest to be equal to --beam"),
        ("", "Größe\n".encode("cp1252"), "encoding"),
    ],
    ids=range(4),
)
@pytest.mark.usefixtures("warm")
def test_a_mistake_gets_one_line(checkpoint, data, flags, stdin, message):
    command = BIN / "fairseq-interactive", data, "--user-dir", ROOT / "depthplug", TASK, "--path"
    done = run(*command, checkpoint, flags, stdin=stdin, check=False)
    assert done.returncode
    assert "Traceback" not in done.stderr
    assert message in done.stderr.splitlines()[-1]


@pytest.mark.usefixtures("warm")
def test_a_bare_user_dir_trains_without_the_text_libraries(data, tmp_path):
    missing = "langcodes sacremoses sentencepiece sentencex subword_nmt webencodings xopen".split()  # noqa: SIM905
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({missing}));"
        "from fairseq_cli.train import cli_main; cli_main()"
    )
    flags = data, TRAINING, OURS, "--user-dir", ROOT / "depthplug", "--save-dir", tmp_path
    done = run(
        Path(sys.executable),
        "-c",
        Path(script),
        *flags,
        "--eval-bleu --eval-bleu-args",
        '{"max_len_b":2}',
    )
    assert "valid_bleu" in done.stdout
