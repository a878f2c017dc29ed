"""Every recipe from data to table, at the smoke scale. The commands run in this process."""

import csv
import io
import json
import re
import shutil
import subprocess

import pytest
from sacrebleu import corpus_bleu

from depthplug import DepthplugError
from depthplug.cli.main import main
from depthplug.recipes import running
from tests.corpus.archives import write_archives
from tests.helpers import arguments, read_checkpoint, train_in_process

pytestmark = pytest.mark.script


class Commands(list):
    """With the `errors` of training."""


@pytest.fixture
def executed(monkeypatch):
    """The commands that ran."""
    commands = Commands()
    commands.errors = []

    def execute(command, _stop):
        commands.append(command)
        if command[0] == "fairseq-train":
            try:
                return train_in_process(command[1:])
            except DepthplugError as error:
                commands.errors.append(str(error))
                return 1
        return (
            main(command[3:]) if command[1:3] == ["-m", "depthplug"] else subprocess.call(command)
        )

    monkeypatch.setattr(running, "execute", execute)
    return commands


@pytest.fixture
def recipe(cli, executed, tmp_path):
    """Runs a recipe into `tmp_path/out`, and returns its table's cells by system."""

    def call(name, data, *flags):
        places = name, data, tmp_path / "out"
        cli("recipe", *places, "--scale smoke --cpu", *flags)
        rows = csv.DictReader(io.StringIO(cli("table", tmp_path / "out", "--format csv")))
        return {row["system"]: row for row in rows}

    return call


@pytest.fixture
def standard(corpus, cli, tmp_path):
    """Prepares a paper's corpus from miniature archives on disk."""

    def call(name):
        write_archives(folder := tmp_path / "archives", corpus)
        flags = "--checksums", folder / "SUMS", "--workers 1 --vocab-size 200"
        cli("corpus", name, tmp_path / name, folder, *flags)
        return tmp_path / name

    return call


def scored(cells):
    return {system for system, row in cells.items() if row["bleu"]}


def test_nxm(recipe, standard, executed, tmp_path):
    data = standard("wmt18_en_de")
    cells = recipe("nxm/wmt18_en_de", data, "--runs nxm baseline-1+1")
    grid = {f"nxm/{n}+{m}" for n in range(1, 7) for m in range(1, 7)}
    assert scored(cells) == {*grid, "baseline-1+1/1+1", "one-model/oracle"}
    assert {system for system, row in cells.items() if row["p"]} == {"nxm/1+1", "one-model/oracle"}
    assert cells["nxm/6+2"]["paper"] == "33.61"
    assert cells["nxm/6+2"]["metric"] == "sacreBLEU"
    report = json.loads((tmp_path / "out/nxm/seed-1/test/grid.json").read_text())
    for cell, count in report["oracle"]["histogram"].items():
        assert float(cells[f"one-model/{cell}"]["picked"]) == 100 * count / report["sentences"]

    executed.clear()
    assert recipe("nxm/wmt18_en_de", data, "--runs nxm baseline-1+1") == cells
    assert executed == []


@pytest.mark.parametrize(
    ("name", "runs"),
    [
        ("iwslt14", "baseline-1 mixed-3 geometric-correctness-0.1 sequence-likelihood-1"),
        ("wmt14_en_fr", "weights--0.5 scaled-0.3 multinomial-likelihood-0.01"),
    ],
)
def test_depth_adaptive(name, runs, recipe, standard, tmp_path):
    cells = recipe(f"depth_adaptive/{name}", standard(name), "--runs", runs)
    assert {system.partition("/")[0] for system in scored(cells)} == {"aligned", *runs.split()}
    assert {"aligned/random", "aligned/confidence", f"{runs.split()[-1]}/learned"} <= scored(cells)
    assert cells["aligned/6+6"]["metric"] == "tokenised BLEU"
    assert "tok:none" in cells["aligned/6+6"]["signature"]
    (standard_test,) = (tmp_path / name).glob(f"tok/test.{'en' if name == 'iwslt14' else 'fr'}")
    assert standard_test.read_text().startswith((tmp_path / "out/text/test.tokenised").read_text())
    assert (tmp_path / "out/aligned/seed-1/test/tokenised/6+6.txt").is_file()


def test_finetuning_a_stock_checkpoint(
    recipe, data, stock_checkpoint, checkpoint, cli_error, tmp_path
):
    flags = "--start", stock_checkpoint, "--set", "lines=3"
    flags += ("--set weights=*+2=5",)  # It has three layers.
    cells = recipe("flexible/finetune", data, *flags)
    assert {"original/3+3", "finetuned/3+3", "finetuned/1+2"} <= scored(cells)
    outputs = (tmp_path / "out/original/seed-1/test/translations/3+3.txt").read_text().splitlines()
    references = (data / "text/test.en").read_text().splitlines()[:3]
    expected = corpus_bleu(outputs, [references]).score
    assert float(cells["original/3+3"]["bleu"]) == pytest.approx(expected, abs=1e-4)
    assert expected > 0
    reports = (tmp_path / f"out/{run}/seed-1/test/grid.json" for run in ("original", "finetuned"))
    before, after = (json.loads(one.read_text())["settings"] for one in reports)
    assert before == after

    places = "flexible/finetune", data, tmp_path / "out"
    error = cli_error("recipe", *places, "--scale smoke", *flags, "--set rate=1")
    assert "was begun with rate = 0.0005, not 1" in error
    error = cli_error("recipe", *places, "--scale smoke --start", checkpoint, *flags[2:])
    assert "was begun with another --start" in error
    other = shutil.copytree(data, tmp_path / "other")
    shutil.copy(other / "train.de-en.de.bin", other / "train.de-en.en.bin")
    error = cli_error("recipe", places[0], other, places[2], "--scale smoke", *flags)
    assert "was begun with other training data" in error
    (tmp_path / "out/experiment.json").write_text('{"format_version": 99}')
    assert "upgrade depthplug" in cli_error("recipe", *places, "--scale smoke", *flags)


def test_distillation(recipe, data, corpus, cli, executed, tmp_path):
    """The teacher has 6+6 layers, as the recipe expects, and has learned nothing."""
    first = arguments(data, tmp_path / "first", "--scale smoke --cpu --runs baseline-6")
    cli("recipe", "depth_adaptive/iwslt14", *first)
    teacher = tmp_path / "first/baseline-6/seed-1/model.pt"
    sources = (corpus / "train.de").read_text("utf-8").splitlines(keepends=True)[:40]
    (tmp_path / "train.de").write_text("".join(sources), "utf-8")
    cells = recipe("flexible/distill", data, "--start", teacher, "--text", tmp_path / "train")
    runs = "baseline", "references", "deepest-cell", "sequences"
    assert {f"{run}/6+1" for run in runs} <= scored(cells)
    folder = tmp_path / "out/sequences/seed-1"
    assert (folder / "taught.en").read_text().count("\n") == len(sources)
    assert read_checkpoint(folder / "model.pt")["cfg"]["task"]["data"] == str(folder / "data")


def test_a_divergence_stops_only_what_needs_that_run(
    data, cli, cli_error, capsys, executed, tmp_path
):
    """The folder's name has what fairseq, Hydra and the shell would take for syntax."""
    (path := tmp_path / "mine.yaml").write_text(
        "extends: depth_adaptive/iwslt14\n"
        "runs: {aligned: {train: '{model} --criterion label_smoothed_cross_entropy --lr 1e30'}}"
    )
    out, copy = tmp_path / "out 12:30, it's", shutil.copytree(data, tmp_path / "data 12:30")
    flags = "--scale smoke --cpu --runs sequence-likelihood-1 mixed-1 --set updates=4"
    assert main(arguments("recipe", path, copy, out, flags)) == 1
    error = capsys.readouterr().err.splitlines()[-1]
    assert "aligned with seed 1 failed" in error
    assert "so did sequence-likelihood-1 with seed 1" in error
    assert "training diverged in update" in executed.errors[0]
    table = cli("table", out)
    assert re.search(r"Aligned, ω = 1 +\| BLEU +\| failed", table)
    assert re.search(r"sequence, likelihood, λ = 1 +\| failed", table)
    assert re.search(r"Mixed, P = 1 +\| BLEU +\| \d", table)
    assert "A full update had 5" in table
    path.write_text(path.read_text().replace("1e30", "1"))
    assert "was begun with other flags for aligned" in cli_error("recipe", path, copy, out, flags)


def test_latent_depth_for_one_pair(recipe, standard):
    cells = recipe("latent_depth/wmt16_en_de", standard("wmt16_en_de"), "--runs static-1 latent")
    assert scored(cells) == {"static-1/default", "latent/default", "latent/1+1"}
    assert cells["latent/1+1"]["p"]


def test_latent_depth_for_several_pairs(recipe, multilingual_data, cli, tmp_path):
    cells = recipe(
        "latent_depth/ted8_related_many_to_one", multilingual_data, "--set pairs=en-de,ne-de"
    )
    assert scored(cells) == set(cells)
    assert len(cells) == 5 * 3
    for key in "bleu", "exit", "gain":
        pairs = [float(cells[f"layerdrop/default@{pair}"][key]) for pair in ("en-de", "ne-de")]
        assert float(cells["layerdrop/default@mean"][key]) == pytest.approx(
            sum(pairs) / 2, abs=1e-3
        )
    assert cells["latent/default@ne-de"]["p"]
    assert not cells["latent/default@mean"]["p"]
    assert (tmp_path / "out/text/test.ne-de.ne").read_text().isupper()
    assert "pair = ne-de" in cli("table", tmp_path / "out")


def test_the_masked_lm(recipe, text, cli, tmp_path):
    cells = recipe("latent_depth/masked_lm", text)
    assert len(cells) == 4
    for system, row in cells.items():
        score = tmp_path / "out" / system.replace("default", "seed-1/test/score.json")
        expected = json.loads(score.read_text())["perplexity"]
        assert float(row["perplexity"]) == pytest.approx(expected, abs=1e-3)
    assert "Scores are masked perplexity on 4 sentences" in cli("table", tmp_path / "out")


@pytest.mark.parametrize("name", ["language_model", "translation"])
def test_the_residual_sweeps(name, recipe, text, data, cli, executed, tmp_path):
    data = text if name == "language_model" else data
    flags = "--runs pre-2 hc-2 hc-1 --set rate@hc=0.123"
    cells = recipe(f"residuals/{name}", data, flags)
    places = f"residuals/{name}", data, tmp_path / "out"
    sizes = cli("recipe", *places, "--scale smoke --sizes", flags)
    assert not cells["pre-1/default"]["loss"]
    for run in "pre-2", "hc-2", "hc-1":
        row, state = (
            cells[f"{run}/default"],
            read_checkpoint(tmp_path / f"out/{run}/seed-1/model.pt"),
        )
        assert (state["cfg"]["optimization"]["lr"] == [0.123]) == run.startswith("hc")
        score = json.loads((tmp_path / f"out/{run}/seed-1/valid.json").read_text())
        assert float(row["loss"]) == pytest.approx(score["nll"], abs=1e-3)
        assert float(row["width"]) == state["cfg"]["model"]["decoder_embed_dim"]
        assert re.search(rf"{run} .* {score['parameters']:,} \|", sizes)
    assert name == "language_model" or cells["hc-2/1+1"]["p"]
    assert "validation loss" in cli("table", tmp_path / "out", "--plot", tmp_path / "sweep.png")
    assert (tmp_path / "sweep.png").is_file()


def test_the_papers_sweep_has_its_figures_beside_empty_cells(recipe, text, cli_error, tmp_path):
    cells = recipe("residuals/paper_400m", text, "--runs pre-1")
    assert (cells["hc-70/default"]["paper"], cells["hc-70/default"]["loss"]) == ("2.682", "")
    assert "no run is finished" in cli_error(
        "table", tmp_path / "out", "--plot", tmp_path / "x.png"
    )
