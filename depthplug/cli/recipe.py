"""Train and score the runs of a recipe, here or by Slurm. A rerun resumes."""

import argparse
import logging
import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from depthplug.base.cluster import slurm_gave_gpus, why_no_gpu
from depthplug.base.errors import DepthplugError, check_at_least, flag
from depthplug.cli import model_flags
from depthplug.cli.parser import number_list

if TYPE_CHECKING:
    from depthplug.recipes.experiment import Experiment
    from depthplug.recipes.slurm import Allocation
    from depthplug.recipes.steps import Job
    from depthplug.runs.machines import Machines

logger = logging.getLogger(__name__)


def _path(text: str) -> Path:
    return Path(text).absolute()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", help="the name of one that the package carries, or a YAML file")
    parser.add_argument("data", type=_path, help="from a data_prep script, or from `prepare`")
    parser.add_argument("out", type=_path, help="the folder of the experiment")
    parser.add_argument(
        "--runs", nargs="+", default=[], metavar="RUN", help="names or patterns (default: all)"
    )
    parser.add_argument(
        "--scale", default="full", help="full (the default), small, smoke or a recipe's own"
    )
    parser.add_argument(
        "--set", action="append", default=[], metavar="NAME=VALUE", help="change a setting"
    )
    parser.add_argument(
        "--seeds", type=number_list, default=[1], metavar="N,...", help="default: 1"
    )
    parser.add_argument("--start", type=_path, help="the checkpoint that a recipe starts from")
    parser.add_argument(
        "--text", type=_path, metavar="PREFIX", help="the raw training text, for a teacher"
    )
    model_flags.add_user_dir(parser)
    parser.add_argument("--dry-run", action="store_true", help="print the commands, and run none")
    parser.add_argument(
        "--sizes", action="store_true", help="print each model's size, and run none"
    )
    where = parser.add_argument_group("hardware, of each run")
    where.add_argument("--gpus", type=int, metavar="N", help="on a node (default: all that it has)")
    where.add_argument("--cpu", action="store_true", help="use CPUs; --gpus then counts processes")
    where.add_argument(
        "--nodes", type=int, default=1, metavar="N", help="for each run (default: 1)"
    )
    where.add_argument("--node-rank", type=int, metavar="R", help="of this node, from 0")
    where.add_argument("--rendezvous", metavar="HOST:PORT", help="a free port of node 0")
    where.add_argument("--slurm", action="store_true", help="submit job arrays")
    where.add_argument(
        "--sbatch", default="", metavar="FLAGS", help="more for sbatch, as --sbatch='-p gpu -t 600'"
    )
    where.add_argument("--in-slurm", action="store_true", help=argparse.SUPPRESS)


def _machines(args: argparse.Namespace, allocation: "Allocation | None") -> "Machines":
    from depthplug.runs.machines import Machines

    by_hand = args.rendezvous is not None or args.node_rank is not None
    if args.sbatch and not args.slurm:
        raise DepthplugError("--sbatch needs --slurm")
    if by_hand and (args.slurm or args.nodes == 1):
        raise DepthplugError("--rendezvous and --node-rank need several --nodes, and no --slurm")
    is_placed = args.rendezvous is not None and args.node_rank in range(args.nodes)
    if args.nodes > 1 and not (args.slurm or allocation or is_placed):
        raise DepthplugError(
            f"--nodes {args.nodes} needs --slurm, or --rendezvous and a --node-rank "
            f"from 0 to {args.nodes - 1}"
        )
    gpus, cpu = args.gpus, args.cpu
    if not cpu and not (args.dry_run and (gpus is not None or args.slurm)):
        import torch

        present, advice = torch.cuda.device_count(), why_no_gpu(torch.version.cuda)
        if args.slurm:
            if torch.version.cuda is None:
                logger.warning("the jobs will fail on their GPUs: %s", advice)
        elif (gpus or int(bool(allocation) or slurm_gave_gpus())) > present:
            raise DepthplugError(
                f"--gpus {gpus or 1}: PyTorch finds {present} here: {advice}; or add --cpu"
            )
        else:
            gpus, cpu = present or 1 if gpus is None else gpus, not present
    return Machines(
        nodes=args.nodes,
        gpus=1 if gpus is None else gpus,
        cpu=cpu,
        rendezvous=allocation.rendezvous if allocation else args.rendezvous,
        node_rank=args.node_rank or 0,
        srun_cpus=int(os.environ.get("SLURM_CPUS_PER_TASK", gpus or 1)) if allocation else None,
    )


def _submit(args: argparse.Namespace, jobs: list["Job"], machines: "Machines") -> None:
    from depthplug.recipes.recipe import find_recipe
    from depthplug.recipes.slurm import job_script, submit

    common = [sys.executable, "-m", "depthplug", "recipe", find_recipe(args.recipe)]
    common += [args.data, args.out, f"--scale={args.scale}", *(f"--set={x}" for x in args.set)]
    paths = (one for one in ("start", "text", "user_dir") if vars(args)[one])
    common += [f"{flag(one)}={vars(args)[one].absolute()}" for one in paths]
    common += [f"--nodes={machines.nodes}", f"--gpus={machines.gpus}", *["--cpu"] * machines.cpu]

    def script(some: list["Job"]) -> str:
        tasks = [[*map(str, common), f"--runs={x.run}", f"--seeds={x.seed}"] for x in some]
        return job_script(tasks, machines)

    try:
        flags = shlex.split(args.sbatch)
    except ValueError as error:
        raise DepthplugError(f"--sbatch {args.sbatch}: {error}") from error
    submit(jobs, script, args.out / "slurm", flags, dry_run=args.dry_run)


def _print_sizes(experiment: "Experiment", names: list[str]) -> None:
    """Without data, the embeddings' size is unknown."""
    from tabulate import tabulate

    from depthplug.recipes.sizes import true_size
    from depthplug.text.vocabulary import Vocabulary

    recipe, data = experiment.recipe, experiment.data
    vocabulary = Vocabulary.read(data, *experiment.langs) if data.exists() else None
    rows = []
    for name in names:
        if (run := recipe.runs[name]).start is None:  # Else the checkpoint decides.
            layers, width, total, inner = true_size(run.train, recipe.task, vocabulary)
            rows.append([name, layers, width, inner, total if vocabulary else None])
    head = "run", "layers", "width", "parameters without embeddings", "with them"
    print(tabulate(rows, head, tablefmt="github", intfmt=","))


def run(args: argparse.Namespace) -> None:
    from depthplug.recipes.experiment import NO_DATA, Experiment, languages
    from depthplug.recipes.folder import begin
    from depthplug.recipes.recipe import read_recipe
    from depthplug.recipes.running import Runner
    from depthplug.recipes.slurm import Allocation
    from depthplug.runs.processes import Stop

    recipe = read_recipe(args.recipe, args.scale, args.set)
    for seed in (seeds := list(dict.fromkeys(args.seeds))):
        check_at_least("seeds", seed, 0)
    data = args.data / "bin" if (args.data / "bin").is_dir() else args.data
    absent = (args.dry_run or args.sizes) and not data.exists()  # These need no data.
    langs = NO_DATA if absent else languages(recipe, data)
    given = {"start": args.start, "text": args.text}
    given["user_dir"] = args.user_dir and args.user_dir.absolute()
    experiment = Experiment(recipe=recipe, data=data, out=args.out, langs=langs, **given)
    if args.sizes:
        _print_sizes(experiment, recipe.select(args.runs))
        return
    allocation = Allocation() if args.in_slurm else None
    machines = _machines(args, allocation)
    # A Slurm task has one run. Those that it needs are other tasks'.
    names = [one for one in recipe.select(args.runs) if not allocation or one in args.runs]
    everything = (experiment.job(name, seed, machines) for seed in seeds for name in names)
    jobs = [one for one in everything if one.steps]
    if not args.dry_run:
        begin(experiment, jobs)
    if args.slurm:
        _submit(args, jobs, machines)
    elif args.dry_run:
        for step in (step for job in jobs for step in job.steps):
            print(shlex.join(step.command))
    elif allocation:
        allocation.run(jobs)
    else:
        Runner(Stop(), leads=not args.node_rank).run(jobs)
