"""The tokens of an update are the recipe's on any number of GPUs."""

import re
import shlex
from collections import Counter

import numpy as np
import pytest
import torch
from fairseq import options, tasks
from fairseq.data.data_utils import batch_by_size
from fairseq.data.indexed_dataset import make_builder

from depthplug import DepthplugError
from depthplug.recipes.batches import share_out
from depthplug.recipes.recipe import read_recipe, recipe_names
from depthplug.recipes.samples import MeasuredSamples, training_samples
from depthplug.recipes.sizes import true_size
from depthplug.text.lines import read_lines
from depthplug.text.pipeline import Pipeline
from depthplug.text.vocabulary import Vocabulary
from tests.helpers import arguments, write_lines


@pytest.fixture(scope="module")
def sizes():
    """Lengths like those of news text, sorted as fairseq sorts pairs."""
    draw = np.random.default_rng(1)
    source = draw.lognormal(3.2, 0.6, 30_000)
    sides = np.clip([source * draw.lognormal(0, 0.2, len(source)), source], 1, 250).astype(np.int64)
    return sides.max(axis=0)[np.lexsort(sides)]


@pytest.fixture(scope="module")
def pairs(sizes):
    return MeasuredSamples(sizes, 256)


@pytest.mark.parametrize("name", recipe_names())
def test_every_count_is_within_two_percent_or_refused_with_those_that_fit(
    name, sizes, pairs, tmp_path
):
    recipe = read_recipe(name, "full")
    batch, room = recipe.settings["batch"], recipe.settings["gpu_tokens"]
    flags = ["--task", recipe.task, *list(recipe.runs.values())[-1].train]
    samples = pairs
    if recipe.task == "depth_language_modeling":
        samples, sizes = training_samples(tmp_path, flags), np.full(5000, 2048)
    fitting, errors = [], set()
    for ranks in range(1, 65):
        try:
            found = share_out(batch, room, ranks, samples)
        except DepthplugError as error:
            errors.add(str(error).rpartition(" are ")[2])
            continue
        fitting.append(ranks)
        *full, _ = batch_by_size(np.arange(len(sizes)), None, sizes, found.max_tokens)
        tokens = sizes[np.concatenate(full)].sum() / len(full) * ranks * found.update_freq
        assert tokens == pytest.approx(batch, rel=0.02)
        assert sizes.max() <= found.max_tokens <= room
    assert {1, 2} <= set(fitting)
    for listed in errors:
        spans = re.findall(r"(\d+)(?:-(\d+))?", listed)
        assert [n for a, b in spans for n in range(int(a), int(b or a) + 1)] == fitting


def first_training(printed):
    command = shlex.split(printed.splitlines()[0])
    argv = command[command.index("fairseq-train") + 1 :]
    del argv[1:3]  # --user-dir
    return argv


def batches_of(argv):
    args = options.parse_args_and_arch(options.get_training_parser(), argv)
    args._name = args.task
    (task := tasks.setup_task(args)).load_dataset("train")
    dataset, limits = task.dataset("train"), (None, task.max_positions(), False)
    found = task.get_batch_iterator(
        dataset, args.max_tokens, *limits, args.required_batch_size_multiple
    )
    return args, dataset, found.frozen_batches


def test_a_ted8_update_has_as_many_sentences_of_each_pair_as_in_fairseqs_example(
    cli, real_data, tmp_path
):
    """Three of its real pairs. The other five are parts of other corpora, of unlike sizes."""
    ted = {"az": "aze", "be": "bel", "gl": "glg"}
    files = {x: [f"ted/{y}_eng/train.{z}.gz" for z in ("eng", y)] for x, y in ted.items()}
    talks = [f"iwslt14/subset/train.{one}.gz" for one in ("en", "de")]
    counts = {"cs": 12_000, "pt": 7000, "ru": 24_000, "sk": 8000, "tr": 20_000}
    for lang in *ted, *counts:
        for side, name in zip(("en", lang), files.get(lang, talks), strict=True):
            lines = list(read_lines(real_data / name))[-counts.get(lang, 0) :]
            write_lines(tmp_path / f"train.en-{lang}.{side}", lines)
    pairs, data = [f"en-{one}" for one in sorted([*ted, *counts])], tmp_path / "data"
    data.mkdir()
    for path in tmp_path.glob("train.*"):  # Each word is a token, and all are the same one.
        builder = make_builder(f"{data / path.name}.bin", "mmap", vocab_size=5)
        for line in read_lines(path):
            builder.add_item(torch.tensor([4] * min(len(line.split()), 250) + [2]))
        builder.finalize(f"{data / path.name}.idx")
        write_lines(data / f"dict{path.suffix}.txt", ["word 1"])

    stock = "--task multilingual_translation --arch multilingual_transformer --max-tokens 4096"
    stock += " --max-source-positions 1024 --max-target-positions 1024"
    _, zipped, updates = batches_of(arguments(data, stock, "--lang-pairs", ",".join(pairs)))
    expected = dict.fromkeys(range(8), pytest.approx(len(zipped) / len(updates), rel=0.05))
    for gpus in 1, 4:
        flags = f"--runs latent --dry-run --gpus {gpus}"
        printed = cli("recipe latent_depth/ted8_related_one_to_many", data, tmp_path / "out", flags)
        args, mixture, batches = batches_of(first_training(printed))
        found = Counter(mixture[index][0] for index in np.concatenate(batches))
        count = len(batches) / gpus / args.update_freq[0]
        assert {pair: sentences / count for pair, sentences in found.items()} == expected


def test_the_shapes_of_depthbench_have_its_parameters():
    """The millions are those that its authors list beside their configurations."""
    words = "".join(f"w{one} 1\n" for one in range(50_280 - 4))
    langs = {"source_lang": "en", "target_lang": "en"}
    vocabulary = Vocabulary(
        **langs, source_dictionary=words, target_dictionary=words, pipeline=Pipeline()
    )
    recipe = read_recipe("residuals/paper_400m", "full")
    listed = {16: 407, 20: 414, 24: 405, 28: 406, 32: 399, 42: 404, 70: 409}
    for depth, millions in listed.items():
        found = true_size(recipe.runs[f"pre-{depth}"].train, recipe.task, vocabulary).parameters
        assert round(found / 1e6) == millions == pytest.approx(405, rel=0.03)


@pytest.mark.parametrize(
    ("name", "folder", "flags"),
    [
        ("nxm/wmt18_en_de", "data", "--runs nxm"),
        ("latent_depth/masked_lm", "text", "--runs latent"),
        ("residuals/language_model", "text", "--runs pre-1"),
        ("latent_depth/multi30k_one_to_many", "multilingual_data", "--set pairs=de-en,de-ne"),
    ],
)
def test_the_batches_are_those_that_fairseq_makes(name, folder, flags, request, cli, tmp_path):
    places = name, request.getfixturevalue(folder), tmp_path
    printed = cli("recipe", *places, "--scale smoke --dry-run --gpus 3 --set batch=1200", flags)
    args, dataset, (*full, _) = batches_of(first_training(printed))
    tokens = sum(map(dataset.num_tokens, np.concatenate(full))) / len(full)
    assert tokens * 3 * args.update_freq[0] == pytest.approx(1200, rel=0.02)
