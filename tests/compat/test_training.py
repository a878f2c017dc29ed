import sys
from pathlib import Path

import pytest
import torch
from fairseq.data import data_utils

from tests.helpers import OURS, fairseq_train, run

SLOW_LOADER = """
import time
import depthplug
depthplug.register()
from fairseq.data.iterators import BufferedIterator

class Batches(list):
    def __iter__(self):
        try:
            yield 1
        finally:
            time.sleep(0.3)
            print("finished")

    def __len__(self):
        return 2

next(BufferedIterator(5, Batches()))
"""


def test_a_command_waits_for_its_loading_thread(tmp_path):
    (script := tmp_path / "script.py").write_text(SLOW_LOADER)
    assert run(Path(sys.executable), script).stdout.endswith("finished\n")


@pytest.mark.parametrize("count", [3, 16, 19])
def test_batches_hold_every_sample(count):
    batches = data_utils.batch_by_size(
        range(count), lambda _: 1, max_sentences=8, required_batch_size_multiple=8
    )
    assert [int(one) for batch in batches for one in batch] == list(range(count))


def test_fine_tuning_starts_a_new_clock_and_resuming_keeps_it(data, checkpoint, tmp_path):
    def aged(path, out):
        state = torch.load(path)
        state["extra_state"]["previous_training_time"] = 1e9
        torch.save(state, out)
        return out

    def updates(most):
        flags = f"--stop-time-hours 1000 --max-update {most} --finetune-from-model"
        state = torch.load(fairseq_train(data, tmp_path / "run", OURS, flags, start))
        return state["optimizer_history"][-1]["num_updates"]

    start = aged(checkpoint, tmp_path / "start.pt")
    assert updates(3) == 3
    aged(*[tmp_path / "run/checkpoint_last.pt"] * 2)
    assert updates(9) == 4
