"""Tests and times depthplug on a GPU. A stage that fails or takes too long stops no other."""

import argparse
import importlib.util
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from stages import MOST_SECONDS, STAGES

ROOT = Path(__file__).parents[2]
_CUBLAS = "libcublas.so.12"


def unpacked(archive: Path, work: Path) -> Path:
    """Its folder in `work`, which later stages find there."""
    status = archive.stat()
    if not (folder := work / f"{archive.name.partition('.')[0]}-{status.st_size}").is_dir():
        with tarfile.open(archive) as tar:
            tar.extractall(scratch := tempfile.mkdtemp(dir=work), filter="data")
        for command in Path(scratch).glob("bin/*"):  # They name the Python that installed them.
            body = command.read_text().partition("import ")[2]
            command.write_text(f"#!{sys.executable}\nimport {body}")
        Path(scratch).rename(folder)
    return folder


def cublas_folders(work: Path) -> list[Path]:
    """CTranslate2 asks for CUDA 12's cuBLAS by name. It is offered PyTorch's, of any version."""
    found = importlib.util.find_spec("nvidia")
    roots = found.submodule_search_locations or [] if found else []
    for library in (one for root in roots for one in Path(root).glob("*/lib/libcublas.so.*")):
        print(f"CTranslate2 is offered {library}", flush=True)
        (work / _CUBLAS).unlink(missing_ok=True)
        (work / _CUBLAS).symlink_to(library)
        return [library.parent, work]
    return []


def put_first(variable: str, *folders: Path) -> None:
    os.environ[variable] = os.pathsep.join(filter(None, [*map(str, folders), os.getenv(variable)]))


def run_stage(name: str, args: argparse.Namespace, places: dict[str, object]) -> bool:
    """Returns whether all its commands have succeeded in time."""
    started, statuses = time.monotonic(), []
    with (log := args.out / f"{name}.log").open("w", buffering=1) as file:
        for command in STAGES[name]:
            words = f"{command.words} {command.rehearsed if args.rehearse else command.full}"
            line = [sys.executable, "-u", *(one.format_map(places) for one in words.split())]
            print("$", shlex.join(line), file=file)
            child = subprocess.Popen(
                line, cwd=ROOT, stdout=file, stderr=file, start_new_session=True
            )
            try:
                statuses.append(child.wait(started + args.seconds - time.monotonic()))
            except subprocess.TimeoutExpired:
                print(f"stopped after {args.seconds:g} seconds", file=file)
                statuses.append(1)
                break
            finally:
                if child.poll() is None:
                    os.killpg(child.pid, signal.SIGKILL)
    outcome = "FAILED" if any(statuses) else "passed"
    print(*log.read_text(errors="replace").splitlines()[-40:], sep="\n")
    print(f"== {name} {outcome} in {time.monotonic() - started:.0f} s: {log}", flush=True)
    return not any(statuses)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("gpu.sh", description=__doc__)
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=list(STAGES))
    parser.add_argument("--out", type=Path, default=Path("runs/gpu"), help="for the results")
    parser.add_argument(
        "--work", type=Path, help="for the libraries and the model (default: in --out)"
    )
    parser.add_argument("--libraries", type=Path, metavar="DIR", help="a bundle, with its data")
    parser.add_argument("--data", type=Path, help="prepared data, in place of the bundle's")
    parser.add_argument("--rehearse", action="store_true", help="at small sizes, on the CPU")
    parser.add_argument("--seconds", type=float, default=MOST_SECONDS, help="the most of a stage")
    args = parser.parse_args()
    if not (args.data or args.libraries):
        for name in (x for x in args.stages if any("{data}" in one.words for one in STAGES[x])):
            parser.error(f"the stage {name} needs --data, such as OUT/bin of data_prep/iwslt15.sh")
    return args


def main() -> int:
    args = parse()
    device = os.environ.setdefault("DEPTHPLUG_TEST_DEVICE", "cpu" if args.rehearse else "cuda")
    probe = [sys.executable, "-c", f"import torch; torch.zeros(1, device={device!r})"]
    if subprocess.run(probe, capture_output=True).returncode:
        sys.exit(f"gpu.sh: error: {sys.executable} has no PyTorch that finds the device {device}")
    args.out = args.out.absolute()
    work, data = (args.work or args.out / "work").absolute(), args.data and args.data.absolute()
    for folder in args.out, work:
        folder.mkdir(parents=True, exist_ok=True)
    if args.libraries:
        site = unpacked(args.libraries / "libraries.tar.xz", work)
        data = data or unpacked(args.libraries / "data.tar.xz", work)
        put_first("PYTHONPATH", site)
        put_first("PATH", site / "bin")
    put_first("PYTHONPATH", ROOT)
    put_first("LD_LIBRARY_PATH", *cublas_folders(work))
    pair = next(data.glob("train.*.idx")).name.split(".")[1] if data else "-"
    model, passed = work / "model", []
    places = {"device": device, "out": args.out, "data": data, "model": model}
    places |= zip(("source", "target"), pair.split("-"), strict=True)
    for name in args.stages:
        if name == "iwslt15" and not (model / "unfinished").is_dir():
            shutil.rmtree(model, ignore_errors=True)
        passed.append(run_stage(name, args, places))
        if name == "iwslt15":
            for path in *model.glob("grid/grid.json"), *model.rglob("train.log"):
                shutil.copyfile(path, args.out / f"{name}-{path.name}")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
