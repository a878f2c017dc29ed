"""The tokens of an update are the recipe's on any number of GPUs."""

import re
import shlex

import numpy as np
import pytest
from fairseq import options, tasks
from fairseq.data.data_utils import batch_by_size

from depthplug import DepthplugError
from depthplug.recipes.batches import share_out
from depthplug.recipes.recipe import read_recipe, recipe_names
from depthplug.recipes.samples import MeasuredSamples, training_samples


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
    command = shlex.split(printed.splitlines()[0])
    argv = command[command.index("fairseq-train") + 1 :]
    del argv[1:3]  # --user-dir
    args = options.parse_args_and_arch(options.get_training_parser(), argv)
    args._name = args.task
    (task := tasks.setup_task(args)).load_dataset("train")
    limits = args.max_tokens, None, None, False, args.required_batch_size_multiple
    *full, _ = task.get_batch_iterator(dataset := task.dataset("train"), *limits).frozen_batches
    tokens = sum(map(dataset.num_tokens, np.concatenate(full))) / len(full)
    assert tokens * 3 * args.update_freq[0] == pytest.approx(1200, rel=0.02)
