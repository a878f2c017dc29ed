"""The sizes of a run's training samples, from its flags or from its data as fairseq reads that."""

from functools import cache
from itertools import chain, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import depthplug
from depthplug.recipes.batches import EqualSamples, Samples
from depthplug.recipes.recipe import MONOLINGUAL, MULTILINGUAL

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_LONGEST_SENTENCE = 256  # tokens, as the data preparation cleans
_DEFAULT_SAMPLE = dict(zip(MONOLINGUAL, (1024, 512), strict=True))  # fairseq's
_DATA_FLAGS = (
    *("--task", "-s", "-t", "--lang-pairs", "--sampling-method", "--sampling-temperature"),
    *("--tokens-per-sample", "--sample-break-mode", "--dataset-impl"),
)
_WINDOWS, _WINDOW = 128, 4096  # Of more samples, runs of neighbours by length stand for all.
_ROUNDS = 6
_USUAL_MULTIPLE = 8  # fairseq's --required-batch-size-multiple


class MeasuredSamples:
    """Of the given `sizes`, in the order in which fairseq batches them."""

    def __init__(self, sizes: "NDArray[np.int64]", longest: int) -> None:
        self._sizes, self.least = sizes, min(int(sizes.max()), longest)
        self._tokens: dict[int, float] = {}

    def limit_for(self, tokens: float) -> int:
        tried = [round(tokens)]
        for _ in range(_ROUNDS):
            tried.append(round(tried[-1] * tokens / self.tokens_under(tried[-1])))
        # With few batches, their mean is no smooth function of the limit.
        near = (round(tried[-1] * (1 + step / 200)) for step in range(-8, 9))
        for limit in chain(reversed(tried), near):
            if abs(self.tokens_under(limit) / tokens - 1) < 0.005:
                return limit
            tried = [*tried, limit]
        return min(tried, key=lambda limit: abs(self.tokens_under(limit) - tokens))

    def tokens_under(self, limit: int) -> float:
        """Without the last batch, which is not full."""
        import numpy as np
        from fairseq.data.data_utils import batch_by_size

        if limit not in self._tokens:
            sizes = self._sizes[self._sizes <= limit]
            batches = batch_by_size(np.arange(len(sizes)), None, sizes, limit) if len(sizes) else []
            full = len(batches) - 1
            # Data that fills only a few batches has no typical one.
            self._tokens[limit] = sizes[: batches[-1][0]].sum() / full if full >= 20 else limit
        return float(self._tokens[limit]) or 1.0


def training_samples(data: Path, flags: list[str]) -> Samples:
    """For these `flags` of fairseq-train, which name the task."""
    words = [part for one in flags for part in one.split("=", one.startswith("--"))]
    given = {name: value for name, value in pairwise(words) if name in _DATA_FLAGS}
    longest = _LONGEST_SENTENCE
    if given["--task"] in MONOLINGUAL:
        longest = int(given.get("--tokens-per-sample", _DEFAULT_SAMPLE[given["--task"]]))
        if given.get("--sample-break-mode", "none") == "none":
            return EqualSamples(longest, longest)
    if not data.exists():
        return EqualSamples(1, longest)
    return _measured(data, tuple(chain(*given.items())), longest)


@cache
def round_robin_tokens(data: Path, pairs: tuple[str, ...], limit: int) -> int:
    """Those of a mean update of fairseq's `multilingual_translation` with this --max-tokens.

    That task takes equally many sentences of each pair, each in its order by length, and begins a
    pair again that has run out. Their number is that which fits the longest of all.
    """
    if not data.exists():
        return limit * len(pairs)
    import numpy as np
    from fairseq.data.data_utils import batch_by_size, numpy_seed

    mixture = _training_set(data, ("--task", MULTILINGUAL, "--lang-pairs", ",".join(pairs)))
    with numpy_seed(1):
        sizes = [one.num_tokens_vec(one.ordered_indices()) for one in mixture.datasets]
    longest = np.max([np.resize(one, max(map(len, sizes))) for one in sizes], axis=0)
    longest = longest[longest <= limit].astype(np.int64)
    updates = batch_by_size(np.arange(len(longest)), None, longest, limit, None, _USUAL_MULTIPLE)
    return round(len(longest) / len(updates) * sum(float(one.mean()) for one in sizes))


def _training_set(data: Path, flags: tuple[str, ...]) -> Any:
    depthplug.register()
    from fairseq import options, tasks

    args = options.parse_args_and_arch(options.get_generation_parser(), [str(data), *flags])
    args.train_subset, args._name = "train", args.task
    task = tasks.setup_task(args)
    task.load_dataset("train", combine=True)
    return task.dataset("train")


@cache
def _measured(data: Path, flags: tuple[str, ...], longest: int) -> MeasuredSamples:
    import numpy as np
    from fairseq.data.data_utils import numpy_seed

    dataset = _training_set(data, flags)
    with numpy_seed(1):
        indices = dataset.ordered_indices()
    if len(indices) > _WINDOWS * _WINDOW:
        parts = np.array_split(indices, _WINDOWS)
        indices = np.concatenate([one[(len(one) - _WINDOW) // 2 :][:_WINDOW] for one in parts])
    try:
        sizes = dataset.num_tokens_vec(indices)
    except NotImplementedError:
        sizes = [dataset.num_tokens(one) for one in indices]
    return MeasuredSamples(np.asarray(sizes, np.int64), longest)
