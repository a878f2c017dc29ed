"""Stock checkpoints that were trained without -s and -t do not record their languages."""

from dataclasses import replace

import pytest
import torch

from depthplug import DepthplugError
from depthplug.formats.checkpoint import Checkpoint
from depthplug.formats.data_folder import read_vocabulary


@pytest.fixture
def pair(stock_checkpoint, tmp_path):
    """The pair found for a model with 5 source and `target_types` target types."""
    checkpoint = Checkpoint.read(stock_checkpoint)
    assert checkpoint.languages == (None, None)

    def find(files, target_types=5, source_lang=None, training_data=None):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        sizes = {"encoder": 5, "decoder": target_types}
        weights = {f"{stack}.embed_tokens.weight": torch.zeros(n) for stack, n in sizes.items()}
        moved = replace(checkpoint, weights=weights, training_data=training_data)
        vocabulary = read_vocabulary(moved, tmp_path, source_lang, None)
        return vocabulary.source_lang, vocabulary.target_lang

    return find


def test_sizes_tell_the_direction(pair):
    assert pair({"dict.de.txt": "a 1\nb 1\n", "dict.en.txt": "c 1\n"}, 6) == ("en", "de")


def test_one_dictionary_needs_no_direction(pair):
    assert pair({"dict.de.txt": "a 1\n", "dict.en.txt": "a 1\n"}) == ("und", "und")


def test_equal_sizes_need_binarised_files_or_a_flag(pair, data):
    files = {"dict.de.txt": "a 1\n", "dict.en.txt": "b 1\n"}
    with pytest.raises(DepthplugError, match="pass -s and -t"):
        pair(files)
    assert pair(files, source_lang="en") == ("en", "de")
    assert pair(files, training_data=str(data)) == ("de", "en")
    assert pair({**files, "train.en-de.en.idx": ""}) == ("en", "de")
