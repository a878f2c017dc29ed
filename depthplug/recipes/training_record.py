"""The file that marks a run's training as finished, and says what batch it really had."""

from pathlib import Path

from depthplug.base.outputs import write_json
from depthplug.recipes.batches import Batching


def write_record(path: Path, batching: Batching, checkpoint: Path) -> None:
    from depthplug.formats.checkpoint import read_state

    state = read_state(checkpoint, verify=False)
    meters = {name: one for _, name, _, one in state["extra_state"]["metrics"].get("default", ())}
    record = {**batching._asdict(), "updates": state["optimizer_history"][-1]["num_updates"]}
    if (counted := meters.get("wpb")) and counted["count"]:
        record["target_tokens"] = round(float(counted["sum"] / counted["count"]))
    write_json(path, {"format_version": 1, **record})
