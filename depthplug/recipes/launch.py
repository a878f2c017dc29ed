"""Where training runs: one process, or torchrun on one node or several."""

import math
import sys
from dataclasses import dataclass

from depthplug.base.errors import DepthplugError, check_at_least

_LONGEST_SENTENCE = 256  # tokens, as the data preparation cleans
_RESTARTS = 3
# torchrun's own store outlives a restart. A quick rank would read its peer's old address and hang.
_FRESH_STORE = "env", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1"


@dataclass(frozen=True, kw_only=True)
class Machines:
    """The hardware of one training run.

    Attributes:
        gpus: on each node, or with `cpu` processes.
        rendezvous: HOST:PORT, where several nodes meet.
        srun: whether Slurm starts torchrun on each node.
    """

    nodes: int = 1
    gpus: int = 1
    cpu: bool = False
    rendezvous: str | None = None
    srun: bool = False

    def __post_init__(self) -> None:
        check_at_least("nodes", self.nodes, 1)
        check_at_least("gpus", self.gpus, 1)

    def batch_flags(self, batch: int, gpu_tokens: int) -> list[str]:
        """Share out `batch` tokens an update, with at most `gpu_tokens` on a GPU at once."""
        ranks = self.nodes * self.gpus
        accumulated = math.ceil(batch / (ranks * gpu_tokens))
        tokens = round(batch / (ranks * accumulated))
        if tokens < _LONGEST_SENTENCE:
            raise DepthplugError(
                f"a batch of {batch} tokens on {ranks} ranks leaves each {tokens} at once, and a "
                f"sentence may need {_LONGEST_SENTENCE}: use fewer GPUs, or raise gpu_tokens"
            )
        return ["--max-tokens", str(tokens), "--update-freq", str(accumulated)]

    def command(self, name: str, flags: list[str]) -> list[str]:
        """fairseq-train on these machines. `name` tells this run from others at the rendezvous."""
        ranks = self.nodes * self.gpus
        flags = [*flags, "--distributed-world-size", str(ranks), *["--cpu"] * self.cpu]
        if ranks == 1:
            return ["fairseq-train", *flags]
        if self.cpu:
            flags += ["--distributed-backend", "gloo", "--ddp-backend", "legacy_ddp"]
        torchrun = [*_FRESH_STORE, sys.executable, "-m", "torch.distributed.run"]
        torchrun += [f"--nproc-per-node={self.gpus}", f"--nnodes={self.nodes}"]
        torchrun += [f"--max-restarts={_RESTARTS}", "--rdzv-backend=c10d"]
        torchrun += [f"--rdzv-id={name}", f"--rdzv-endpoint={self.rendezvous or 'localhost:0'}"]
        srun = ["srun", f"--ntasks={self.nodes}", "--ntasks-per-node=1", "--kill-on-bad-exit"]
        return [*(srun if self.srun else []), *torchrun, "--no-python", "fairseq-train", *flags]
