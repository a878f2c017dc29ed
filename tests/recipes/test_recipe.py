"""Recipe files: their format, and the commands of the papers' own."""

import shlex

import pytest
from fairseq import options
from fairseq.dataclass.utils import convert_namespace_to_omegaconf

from depthplug.cli.main import build_parser
from depthplug.models.depth_transformer import DepthTransformerModel
from depthplug.recipes.recipe import read_recipe, recipe_names
from tests.helpers import ROOT, stub_task

LIBRARY = ROOT / "depthplug/recipes/library"
RUNS = {
    "nxm/wmt18_en_de": 37,
    "depth_adaptive/iwslt14": 37,
    "depth_adaptive/wmt14_en_fr": 37,
    "flexible/finetune": 2,
    "flexible/distill": 4,
    "flexible/iwslt15": 6,
    "latent_depth/wmt16_en_de": 4,
    "latent_depth/masked_lm": 4,
    # Each run is scored on two sets.
    "residuals/language_model": 2 * 77,
    "residuals/paper_400m": 2 * 70,
    "residuals/translation": 2 * 33,
    "recurrent_depth/language_model": 2 * 30,
    "recurrent_depth/translation": 2,
    **{
        f"latent_depth/{data}_{direction}": 4 * pairs
        for data, pairs in (("ted8_related", 8), ("ted8_diverse", 8), ("multi30k", 3))
        for direction in ("one_to_many", "many_to_one")
    },
}


def changed_recipe(folder, text):
    (folder / "base.yaml").write_text(
        f"extends: {LIBRARY / 'common.yaml'}\ntitle: T\nbleu: sacrebleu\ndecode: ''\ntables: []\n"
        "settings: {batch: 512, rate: 1, warmup: 1, updates: 1}\nruns: {a: {train: ''}}"
    )
    (folder / "mine.yaml").write_text(f"extends: base.yaml\n{text}")
    return folder / "mine.yaml"


def test_these_are_all_recipes():
    assert {one for one in recipe_names() if not one.startswith("studies/")} == RUNS.keys()


@pytest.mark.parametrize("name", RUNS)
def test_the_full_scale_commands_parse(name, cli, tmp_path, monkeypatch):
    # fairseq would import the plugin's folder anew for each command.
    monkeypatch.setattr(options.utils, "import_user_module", lambda _: None)
    (given := tmp_path / "given.pt").touch()
    places = tmp_path / "no data", tmp_path / "out", "--start", given, "--text", tmp_path / "train"
    printed = cli("recipe", LIBRARY / f"{name}.yaml", *places, "--dry-run --gpus 2")
    assert not (tmp_path / "out").exists()
    commands = list(map(shlex.split, printed.splitlines()))
    parser, scored = build_parser(), 0
    settings = read_recipe(LIBRARY / f"{name}.yaml", "full").settings
    for command in commands:
        if "fairseq-train" in command:
            flags = command[command.index("fairseq-train") + 1 :]
            args = options.parse_args_and_arch(options.get_training_parser(), flags)
            is_depthbench = name in ("residuals/language_model", "residuals/paper_400m")
            assert args.autocast == "bf16" if is_depthbench else args.fp16
            batch = args.max_tokens * args.update_freq[0] * args.distributed_world_size
            pairs = len(args.lang_pairs.split(",")) if "ted8" in name else 1
            assert batch == pytest.approx(settings["batch"] * pairs, rel=0.02)
        elif command[0] != "ln":
            scored += parser.parse_args(command[3:]).command in ("grid", "score")
    assert scored == RUNS[name]


@pytest.mark.parametrize(
    ("name", "run", "widths", "classifiers"),
    [
        ("nxm/wmt18_en_de", "nxm", (512, 512), 1),
        ("depth_adaptive/iwslt14", "aligned", (512, 256), 6),
        ("depth_adaptive/wmt14_en_fr", "aligned", (1024, 1024), 1),
    ],
)
def test_the_full_scale_models_are_the_papers(name, run, widths, classifiers):
    flags = read_recipe(LIBRARY / f"{name}.yaml", "full").runs[run].train
    flags = ["data", "--task", "depth_translation", "--max-tokens", "9", *flags]
    args = options.parse_args_and_arch(options.get_training_parser(), flags)
    config = convert_namespace_to_omegaconf(args).model
    model = DepthTransformerModel.build_model(config, stub_task(types := 41))
    assert model.encoder.embed_tokens.weight.shape[1] == widths[0]
    assert model.decoder.embed_tokens.weight.shape[1] == widths[1]
    tables = sum(len(one) == types for one in model.parameters())
    assert tables == (1 if classifiers == 1 else classifiers + 2)


@pytest.mark.parametrize("name", recipe_names())
def test_tables_name_only_what_the_runs_make(name):
    recipe = read_recipe(name, "full")
    cells = [cell for table in recipe.tables for row in table["rows"] for cell in row["cells"]]
    assert cells
    for system in {cell[key] for cell in cells for key in ("system", "against")} - {None}:
        run, _, part = system.partition("@")[0].partition("/")
        if run not in recipe.oracles:
            assert "+" in part or part in ("default", *recipe.runs[run].policies), system


def test_a_run_brings_those_that_it_needs():
    recipe = read_recipe(LIBRARY / "depth_adaptive/iwslt14.yaml", "full")
    chosen = recipe.select(["sequence-*-1", "baseline-2"])
    assert chosen == ["baseline-2", "aligned", "sequence-correctness-1", "sequence-likelihood-1"]


def test_set_overrules_the_scale_which_overrules_the_file(tmp_path):
    path = changed_recipe(tmp_path, "settings: {updates: 7}")

    def updates(*arguments):
        flags = read_recipe(path, *arguments).runs["a"].train
        return flags[flags.index("--max-update") + 1]

    assert [updates("full"), updates("smoke"), updates("smoke", ["updates=5"])] == ["7", "2", "5"]


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("", "--scale huge", "--scale huge"),
        ("", "--set colour=red", "--set colour=red: must be NAME=VALUE"),
        ("", "--set batch=many", "batch"),
        ("", "--runs b", "b is none of the runs: a"),
        ("", "--nodes 2", "needs --slurm, or --rendezvous"),
        ("", "--gpus 8", "the counts that fit, up to 64, are 1-2"),
        ("", "--node-rank 0", "need several --nodes"),
        ("extends: nxm", "", "nxm is no file, and none of the recipes depth_adaptive/iwslt14"),
        ("", "--sbatch=-p", "--sbatch needs --slurm"),
        ("runs: [", "", "is no recipe"),
        ("extends: mine.yaml", "", "extends itself"),
        ("runs: {b: {train: '{rte}'}}", "", "'rte' is not defined"),
        ("runs: {b: {start: c}}", "", "b needs 'c'"),
        ("runs: {b: {start: given}}", "", "needs --start"),
        ("runs: {b: {train: '', teacher: a}}", "", "needs --text"),
        ("runs: {../b: {train: ''}}", "", "cannot name a run"),
        ("runs: {b: {train: '', gird: ''}}", "", "gird"),
        ("tables: [{title: T, show: [chrf], rows: []}]", "", "chrf"),
    ],
)
def test_mistakes(text, flags, message, cli_error, tmp_path):
    places = changed_recipe(tmp_path, text), tmp_path / "data", tmp_path / "out"
    assert message in cli_error("recipe", *places, "--dry-run --cpu", flags)


def test_an_empty_recipe(cli_error, tmp_path):
    (tmp_path / "empty.yaml").touch()
    places = (tmp_path / one for one in ("empty.yaml", "data", "out"))
    assert "it must hold keys" in cli_error("recipe", *places, "--dry-run")


@pytest.mark.parametrize(
    ("name", "size", "widths"),
    [
        ("language_model", 302e6, {16: 1248, 24: 1024, 70: 608}),
        ("paper_400m", None, {16: 1216, 70: 640}),
        ("translation", 44e6, {6: 512, 12: 360, 24: 256}),
    ],
)
def test_the_sweeps_hold_the_size(name, size, widths, cli, tmp_path):
    places = LIBRARY / f"residuals/{name}.yaml", tmp_path / "no data", tmp_path / "out"
    printed = cli("recipe", *places, "--sizes --runs", *(f"pre-{one}" for one in widths))
    rows = [line.replace(",", "").split("|")[2:5] for line in printed.splitlines()[2:]]
    assert {int(layers): int(width) for layers, width, _ in rows} == widths
    for layers, width, inner in rows:
        assert int(inner) == pytest.approx(size or 12 * int(layers) * int(width) ** 2, rel=0.03)
