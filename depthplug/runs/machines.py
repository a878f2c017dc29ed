"""Where training runs: one process, or torchrun on one node or several."""

import sys
from dataclasses import dataclass

from depthplug.base.errors import check_at_least

_RESTARTS = 3
# torchrun's own store outlives a restart. A quick rank would read its peer's old address and hang.
_FRESH_STORE = "env", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1"
# The rendezvous would guess its host by comparing names, which fails for an alias or an address.
_FIRST_NODE_HOSTS = "sh", "-c", 'PET_RDZV_CONF=is_host=$((SLURM_NODEID == 0)) exec "$@"', "sh"


@dataclass(frozen=True, kw_only=True)
class Machines:
    """The hardware of one training run.

    Attributes:
        gpus: on each node, or with `cpu` processes.
        rendezvous: HOST:PORT, where several nodes meet.
        node_rank: of this node, where Slurm does not start them. Node 0 hosts the rendezvous.
        srun_cpus: for each node, if Slurm starts torchrun on each.
    """

    nodes: int = 1
    gpus: int = 1
    cpu: bool = False
    rendezvous: str | None = None
    node_rank: int = 0
    srun_cpus: int | None = None

    def __post_init__(self) -> None:
        check_at_least("nodes", self.nodes, 1)
        check_at_least("gpus", self.gpus, 1)

    @property
    def ranks(self) -> int:
        return self.nodes * self.gpus

    def command(self, name: str, flags: list[str]) -> list[str]:
        """fairseq-train on these machines. `name` tells this run from others at the rendezvous."""
        flags = [*flags, "--distributed-world-size", str(self.ranks), *["--cpu"] * self.cpu]
        if self.ranks == 1:
            return ["fairseq-train", *flags]
        if self.cpu:
            flags += ["--distributed-backend", "gloo", "--ddp-backend", "legacy_ddp"]
        torchrun = [*_FRESH_STORE, sys.executable, "-m", "torch.distributed.run"]
        torchrun += [f"--nproc-per-node={self.gpus}", f"--nnodes={self.nodes}"]
        torchrun += [f"--max-restarts={_RESTARTS}", "--rdzv-backend=c10d"]
        torchrun += [f"--rdzv-id={name}", f"--rdzv-endpoint={self.rendezvous or 'localhost:0'}"]
        torchrun += ["--local-addr=localhost"] * (self.nodes == 1)
        training = "--no-python", "fairseq-train", *flags
        if self.srun_cpus is None:
            return [*torchrun, f"--rdzv-conf=is_host={int(self.node_rank == 0)}", *training]
        # Since Slurm 22.05, srun does not always take the CPUs of sbatch.
        srun = ["srun", f"--ntasks={self.nodes}", "--ntasks-per-node=1", "--kill-on-bad-exit"]
        srun += [f"--cpus-per-task={self.srun_cpus}", "--export=ALL"]
        return [*srun, *_FIRST_NODE_HOSTS, *torchrun, *training]
