"""One model from German to English and to "ne", which is English with its words in capitals."""

import json
import logging
import shutil
from collections import Counter
from pathlib import Path

import pytest
import torch
from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf

import depthplug
from depthplug import DepthplugError
from tests.helpers import (
    BIN,
    EOS,
    LATENT,
    MULTILINGUAL,
    OURS,
    PLUGIN,
    ROOT,
    TRAINING,
    arguments,
    fairseq_generate,
    fairseq_train,
    free_port,
    logged,
    printed_hypotheses,
    read_checkpoint,
    record_rows,
    run,
    run_ranks,
)

TASK = "--task depth_multilingual_translation"
SHORT = {"max_len_b": 40}


def training_task(data, flags):
    argv = arguments(data, TRAINING, MULTILINGUAL, flags)
    parsed = options.parse_args_and_arch(options.get_training_parser(), argv)
    task = tasks.setup_task(convert_namespace_to_omegaconf(parsed).task)
    task.load_dataset("train")
    return task


def whole_epoch(task, epoch=1):
    batches = task.get_batch_iterator(task.dataset("train"), max_tokens=2000, epoch=epoch)
    return list(batches.next_epoch_itr())


@pytest.mark.parametrize(
    ("flags", "ratio"),
    [
        ("--sampling-method concat", 3),
        ("--sampling-temperature 2", 3**0.5),
        ("--sampling-method uniform", 1),
    ],
)
def test_sampling(multilingual_data, flags, ratio):
    batches = whole_epoch(training_task(multilingual_data, flags))
    counts = Counter(torch.cat([one["pairs"] for one in batches]).tolist())
    assert counts[0] / counts[1] == pytest.approx(ratio, rel=0.01)
    assert any(len(one["pairs"].unique()) == 2 for one in batches)


def test_each_row_has_its_own_pair_and_language_token(multilingual_data):
    task = training_task(multilingual_data, "--lang-pairs de-ne,en-de,de-en --left-pad-target")
    parts, words = task.dataset("train").datasets, task.target_dictionary
    for batch in whole_epoch(task)[:5]:
        columns = (
            batch["id"],
            batch["pairs"],
            batch["target"],
            batch["net_input"]["prev_output_tokens"],
        )
        for index, pair, target, previous in zip(*columns, strict=True):
            expected = parts[pair].tgt[int(index)].tolist()
            assert target[-len(expected) :].tolist() == expected
            start = words.index(["__ne__", "__de__", "__en__"][pair])
            assert previous[-len(expected) :].tolist() == [start, *expected[:-1]]
            assert start not in (EOS, words.unk())


def test_each_pair_translates_with_its_own_layers(latent_checkpoint, sources):
    translator = depthplug.load(latent_checkpoint)
    calls = record_rows(translator.model.decoder.layers)
    for lang, ran in ("en", [True, True, False]), ("ne", [True, False, True]):
        lines = translator.translate(sources, target_lang=lang, **SHORT)
        assert sum(one.isupper() for one in lines) == (len(lines) if lang == "ne" else 0)
        assert list(map(bool, calls)) == ran
        for one in calls:
            one.clear()
        torch.manual_seed(len(lang + lines[0]))
        own = depthplug.load(latent_checkpoint, source_lang="de", target_lang=lang)
        assert own.translate(sources, **SHORT) == lines
    assert own.translate(sources, target_lang="en", **SHORT) != lines


@pytest.mark.parametrize(("lang", "depth"), [("en", None), ("ne", None), ("ne", 1)])
@pytest.mark.usefixtures("warm")
def test_all_ways_to_decode_a_pair_agree(
    latent_checkpoint, multilingual_data, corpus, sources, cli, tmp_path, lang, depth
):
    translator = depthplug.load(latent_checkpoint, target_lang=lang)
    expected = translator.translate(sources, decoder_depth=depth, **SHORT, bare=True)
    flags = f"-t {lang}" + (f" --decoder-depth {depth}" if depth else "")
    printed = cli(
        "translate", latent_checkpoint, flags, "--bare --max-len-b 40 --input", corpus / "test.de"
    )
    assert printed.splitlines() == expected
    generating = f"{TASK} -s de {flags} --post-process sentencepiece"
    found = fairseq_generate(multilingual_data, latent_checkpoint, generating)
    assert [text for _, text, _ in found] == expected

    cli("export", latent_checkpoint, flags, "--out", out := tmp_path / "pair")
    stock = f"--cpu -s de -t {lang} --max-len-b 40 --buffer-size 32 --batch-size 32"
    files = "--path", out / "checkpoint.pt", "--sentencepiece-model", out / "sentencepiece.model"
    text = "\n".join(sources).encode()
    done = run(BIN / "fairseq-interactive", out, stock, "--bpe sentencepiece", *files, stdin=text)
    assert [text for _, text, _ in printed_hypotheses(done.stdout, "D-")] == expected
    assert read_checkpoint(out / "checkpoint.pt")["cfg"]["model"]["decoder_layers"] == (depth or 2)


def test_fairseqs_own_searches_start_from_the_language_token(latent_checkpoint, multilingual_data):
    flags = f"{TASK} -s de -t ne --beam 1"
    greedy = fairseq_generate(multilingual_data, latent_checkpoint, flags)
    sampled = fairseq_generate(
        multilingual_data, latent_checkpoint, flags, "--sampling --sampling-topk 1"
    )
    assert [row[1] for row in sampled] == [row[1] for row in greedy]


def test_shortlists_drafting_and_int8_serve_a_pair(
    latent_checkpoint, multilingual_data, sources, cli, tmp_path
):
    translator = depthplug.load(latent_checkpoint, target_lang="ne")
    greedy = translator.translate(sources, beam=1, **SHORT)
    assert translator.translate(sources, beam=1, draft_depth=1, **SHORT) == greedy
    cli(
        "shortlist",
        multilingual_data,
        "-s de -t ne --frequent 300 --out",
        listed := tmp_path / "list",
    )
    rounded = depthplug.load(latent_checkpoint, target_lang="ne", precision="int8")
    found = rounded.translate(sources, beam=1, shortlist=listed, **SHORT)
    assert sum(map(str.__eq__, found, greedy)) > len(greedy) / 2
    with pytest.raises(DepthplugError, match="it is for de-ne, another pair"):
        translator.translate(sources, target_lang="en", shortlist=listed)


def test_the_grid_takes_a_pair_and_starts_from_its_own_depth(
    latent_checkpoint, multilingual_data, cli, tmp_path
):
    text = multilingual_data / "text"
    files = "--source", text / "test.de-ne.de", "--reference", text / "test.de-ne.ne"
    cli("grid", latent_checkpoint, *files, "-t ne --encoder-depth 3 --max-len-b 20 --out", tmp_path)
    cells = json.loads((tmp_path / "grid.json").read_text())["cells"]
    assert [one["average_exit"] for one in cells] == [2, 3, 1]


def test_mistakes_name_the_pairs(latent_checkpoint, multilingual_data, corpus, cli_error, tmp_path):
    files = "--source", corpus / "test.de", "--reference", corpus / "test.en"
    out = "--out", tmp_path / "out"
    for command in (
        ("translate",),
        ("grid", *files, *out),
        ("export", *out),
        ("probe", *files, *out),
    ):
        for flags in "-t fr", "-s en -t de", "-s de", "":
            assert "de-en, de-ne" in cli_error(*command, latent_checkpoint, flags)
    for command in ("translate --exit-policy random",), ("selector", *files, *out):
        assert "--latent-layers" in cli_error(*command, latent_checkpoint, "-t en")
    assert not list(tmp_path.iterdir())
    for flags in "-s en -t de", "-s de":
        with pytest.raises(DepthplugError, match="de-en, de-ne"):
            fairseq_generate(multilingual_data, latent_checkpoint, TASK, flags)
    with pytest.raises(DepthplugError, match=f"needs {TASK} --lang-pairs de-en,de-ne"):
        fairseq_generate(
            multilingual_data, latent_checkpoint, "--task depth_translation -s de -t en"
        )


@pytest.mark.parametrize(
    "flags", [LATENT, "--criterion nxm_loss", "--criterion label_smoothed_cross_entropy"]
)
def test_validation_by_pair(flags, latent_checkpoint, multilingual_data, tmp_path, caplog):
    """Each pair's figures are those of validating it alone."""
    flags += " --latent-layers none" * (flags != LATENT)
    flags += " --lr 1e-9 --max-update 1 --eval-bleu --eval-bleu-remove-bpe sentencepiece"
    rest = "--eval-bleu-args", Path('{"beam": 1, "max_len_b": 30}')
    rest += "--finetune-from-model", latent_checkpoint
    with caplog.at_level(logging.INFO):
        for name, only in ("both", "--best-checkpoint-metric de-ne:bleu"), ("one", "-t ne"):
            fairseq_train(multilingual_data, tmp_path / name, MULTILINGUAL, flags, only, *rest)
    both, one = ({k: float(v) for k, v in row.items()} for row in logged(caplog, "valid"))
    for key in "loss", "nll_loss", "bleu":
        assert both[f"valid_de-ne:{key}"] == pytest.approx(one[f"valid_{key}"], abs=0.011)
    losses = sorted(both[f"valid_{pair}:loss"] for pair in ("de-en", "de-ne"))
    assert losses[0] < both["valid_loss"] < losses[1]
    assert "valid_de-en:loss" not in one


def test_the_schedule_survives_a_resume(multilingual_data, tmp_path, caplog):
    flags = f"{MULTILINGUAL} {LATENT} --dropout 0.1 --disable-validation --log-interval 1"
    flags += " --gate-soft-updates 1 --gate-anneal-updates 2 --checkpoint-activations"
    whole = fairseq_train(multilingual_data, tmp_path / "whole", flags, "--max-update 6")
    fairseq_train(multilingual_data, tmp_path / "parts", flags, "--max-update 2")
    with caplog.at_level(logging.INFO):
        caplog.clear()
        parts = fairseq_train(multilingual_data, tmp_path / "parts", flags, "--max-update 6")
    torch.testing.assert_close(*(read_checkpoint(one)["model"] for one in (parts, whole)))
    rows = logged(caplog, "train_inner")[-4:]
    weights = [(float(row["kl_weight"]), float(row["depth_weight"])) for row in rows]
    assert weights == [(0.05, 0), (0.1, 0), (0.1, 0.05), (0.1, 0.1)]


@pytest.mark.usefixtures("warm")
def test_two_ranks_equal_one(multilingual_data, tmp_path, caplog):
    """All ranks draw the same gates, so only gates that are sure can be compared."""
    start = fairseq_train(
        multilingual_data, tmp_path / "start", MULTILINGUAL, LATENT, "--disable-validation"
    )
    state = read_checkpoint(start)
    state["model"]["decoder.gates.weight"] = torch.tensor([[99.0, 99, -99], [99, -99, 99]])
    torch.save(state, start)
    flags = f"{TRAINING} {MULTILINGUAL} {LATENT} --optimizer sgd --lr 0.1 --gate-temperature 1"
    common = flags, "--max-tokens-valid 60 --finetune-from-model", start
    ranks = "--distributed-backend gloo --ddp-backend legacy_ddp --distributed-world-size 2 "
    ranks += f"--distributed-no-spawn --distributed-init-method tcp://127.0.0.1:{free_port()}"
    paths = "--user-dir", ROOT / "depthplug", "--save-dir", tmp_path / "two"
    command = BIN / "fairseq-train", multilingual_data, *common, *paths, ranks, "--distributed-rank"
    run_ranks(lambda rank: arguments(*command, str(rank)), tmp_path / "log")
    with caplog.at_level(logging.INFO):
        one = fairseq_train(multilingual_data, tmp_path / "one", *common, "--update-freq 2")
    two = tmp_path / "two/checkpoint_last.pt"
    torch.testing.assert_close(*(read_checkpoint(path)["model"] for path in (two, one)))
    (line,) = (one for one in (tmp_path / "log").read_text().splitlines() if "| valid |" in one)
    found, expected = json.loads(line.partition("| valid |")[2]), logged(caplog, "valid")[-1]
    for key in "valid_de-en:loss", "valid_de-ne:loss":
        assert float(found[key]) == pytest.approx(float(expected[key]), abs=0.002)


def test_gates_can_be_added_to_a_bilingual_model_in_fp16(data, checkpoint, sources, tmp_path):
    flags = f"{PLUGIN} {LATENT} --fp16 --fp16-init-scale 2 --max-update 3 --finetune-from-model"
    tuned = fairseq_train(data, tmp_path, flags, checkpoint)
    assert read_checkpoint(tuned)["model"]["decoder.gates.weight"].ne(0).all()
    assert all(depthplug.load(tuned).translate(sources[:3], decoder_depth=3, **SHORT))


def test_bad_training_flags(multilingual_data, latent_checkpoint, data, tmp_path):
    other = shutil.copytree(multilingual_data, tmp_path / "other")
    (other / "dict.ne.txt").write_text("word 1\n")
    for folder, flags, message in (
        (multilingual_data, ["--lang-pairs de-en,de"], "'de' is not two different languages"),
        (multilingual_data, ["--lang-pairs en-ne"], "has no valid data for en-ne"),
        (multilingual_data, ["--lang-pairs de-fr"], "dict.fr.txt: no such file"),
        (multilingual_data, ["--sampling-temperature 0"], "must be above 0"),
        (multilingual_data, ["--latent-layers both"], "needs --criterion latent_depth_loss"),
        (other, [], "dict.ne.txt is not the dictionary of de-en"),
        (
            multilingual_data,
            ["--lang-pairs de-ne,de-en --finetune-from-model", latent_checkpoint],
            "--lang-pairs de-en,de-ne",
        ),
    ):
        with pytest.raises(DepthplugError, match=message):
            fairseq_train(folder, tmp_path / "run", OURS, TASK, *flags)


def test_a_shortlist_serves_only_its_own_pair(cli, multilingual_data, latent_checkpoint, tmp_path):
    cli("shortlist -s de -t en", multilingual_data, "--out", path := tmp_path / "de-en.json")
    translator = depthplug.load(latent_checkpoint, target_lang="en")
    assert translator.translate(["Der Hund."], shortlist=path)[0]
    path.write_text(path.read_text().replace('["de","en"]', '["fr","en"]') + " ")
    with pytest.raises(DepthplugError, match="it is for fr-en, another pair"):
        translator.translate(["Der Hund."], shortlist=path)
