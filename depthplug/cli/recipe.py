"""Train and score the runs of a recipe, here or by Slurm. A rerun resumes."""

import argparse
import shlex
import sys
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

from depthplug.base.errors import DepthplugError, check_at_least, flag
from depthplug.cli.parser import number_list

if TYPE_CHECKING:
    from depthplug.recipes.experiment import Experiment
    from depthplug.recipes.launch import Machines


def _path(text: str) -> Path:
    return Path(text).absolute()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", type=_path, help="a YAML file")
    parser.add_argument("data", type=_path, help="from a data_prep script, or from `prepare`")
    parser.add_argument("out", type=_path, help="the folder of the experiment")
    parser.add_argument(
        "--runs", nargs="+", default=[], metavar="RUN", help="names or patterns (default: all)"
    )
    parser.add_argument("--scale", default="full", help="full (the default), small or smoke")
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


def _machines(args: argparse.Namespace) -> "Machines":
    from depthplug.recipes.launch import Machines
    from depthplug.recipes.running import enter_slurm_job

    gpus, cpu, rendezvous = args.gpus, args.cpu, args.rendezvous
    if args.in_slurm:
        rendezvous = enter_slurm_job()
    elif args.sbatch and not args.slurm:
        raise DepthplugError("--sbatch needs --slurm")
    elif not args.slurm:
        if args.nodes > 1 and (rendezvous is None or args.node_rank not in range(args.nodes)):
            raise DepthplugError(
                f"--nodes {args.nodes} needs --slurm, or --rendezvous and a --node-rank "
                f"from 0 to {args.nodes - 1}"
            )
        if not cpu and not (args.dry_run and gpus is not None):
            import torch

            present = torch.cuda.device_count()
            if gpus is not None and gpus > present:
                raise DepthplugError(f"--gpus {gpus}: this machine has {present}; or add --cpu")
            gpus, cpu = present or 1 if gpus is None else gpus, not present
    gpus = 1 if gpus is None else gpus
    return Machines(nodes=args.nodes, gpus=gpus, cpu=cpu, rendezvous=rendezvous, srun=args.in_slurm)


def _submit(
    args: argparse.Namespace,
    experiment: "Experiment",
    jobs: list[tuple[str, int]],
    machines: "Machines",
) -> None:
    from depthplug.recipes.running import job_script, submit

    common = [sys.executable, "-m", "depthplug", "recipe", args.recipe, args.data, args.out]
    common += [f"--scale={args.scale}", *(f"--set={one}" for one in args.set)]
    common += [f"{flag(one)}={vars(args)[one]}" for one in ("start", "text") if vars(args)[one]]
    common += [f"--nodes={machines.nodes}", f"--gpus={machines.gpus}", *["--cpu"] * machines.cpu]
    stages = defaultdict(list)
    for name, seed in jobs:
        task = [*map(str, common), f"--runs={name}", f"--seeds={seed}"]
        stages[experiment.recipe.stage(name)].append(task)
    scripts = [
        job_script(stages[stage], machines.nodes, machines.gpus, cpu=machines.cpu)
        for stage in sorted(stages)
    ]
    submit(scripts, args.out / "slurm", shlex.split(args.sbatch), dry_run=args.dry_run)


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
    from depthplug.recipes.recipe import read_recipe
    from depthplug.recipes.running import run_steps

    recipe = read_recipe(args.recipe, args.scale, args.set)
    for seed in args.seeds:
        check_at_least("seeds", seed, 0)
    data = args.data / "bin" if (args.data / "bin").is_dir() else args.data
    absent = (args.dry_run or args.sizes) and not data.exists()  # These need no data.
    langs = NO_DATA if absent else languages(recipe, data)
    experiment = Experiment(
        recipe=recipe, data=data, out=args.out, langs=langs, start=args.start, text=args.text
    )
    if args.sizes:
        _print_sizes(experiment, recipe.select(args.runs))
        return
    machines = _machines(args)
    steps = {
        (name, seed): experiment.steps(name, seed, machines)
        for seed in args.seeds
        for name in recipe.select(args.runs)
    }
    jobs = [job for job, some in steps.items() if not some[-1].makes.exists()]
    if not args.dry_run:
        experiment.begin(jobs)
    unfinished = [step for job in jobs for step in steps[job] if not step.makes.exists()]
    if args.slurm:
        _submit(args, experiment, jobs, machines)
    elif args.dry_run:
        for step in unfinished:
            print(shlex.join(step.command))
    else:
        run_steps(unfinished, leads=not args.node_rank)
