"""The built package. `scripts/checks/install.sh` tries it in new environments."""

import shutil
import subprocess
import sys
import zipfile

from depthplug.kernels import build
from tests.helpers import ROOT, environment


def python(*arguments, cwd):
    variables = {**environment(), "PYTHONPATH": ""}
    return subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env=variables, capture_output=True, text=True
    )


def test_the_wheel_holds_the_whole_package(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    package = source / "depthplug"
    shutil.copytree(ROOT / "depthplug", package, ignore=shutil.ignore_patterns("__pycache__"))
    for name in "setup.py", "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, source)
    flags = "--no-deps", "--no-build-isolation", "--no-index"
    built = python("-m", "pip", "wheel", *flags, ".", cwd=source)
    assert built.returncode == 0, built.stderr
    files = {str(one.relative_to(source)) for one in package.rglob("*") if one.is_file()}
    (path,) = source.glob("*.whl")
    with zipfile.ZipFile(path) as wheel:
        assert {one for one in wheel.namelist() if ".dist-info/" not in one} == files
        wheel.extractall(site)
    assert "-py3-none-linux" in path.name
    assert sorted(site.glob("depthplug/kernels/built/*")) == sorted(
        site / "depthplug/kernels/built" / build.file_name(one) for one in build.OWN_SETS
    )
    assert python("-m", "depthplug", "path", cwd=site).stdout == f"{site / 'depthplug'}\n"
    planned = python(
        "-m", "depthplug", "recipe", "nxm/wmt18_en_de", "a", "b", "--dry-run", "--cpu", cwd=site
    )
    assert planned.stdout.count("fairseq-train") == 37


def test_setup_follows_the_gpus_of_the_node_or_the_cluster(tmp_path):
    """With stand-ins, of which micromamba records the PyTorch that it is asked for."""

    def command(name, body):
        (tmp_path / name).write_text(f"#!/bin/bash\n{body}\n")
        (tmp_path / name).chmod(0o755)

    def builds(gpus="", cluster="", **variables):
        command("nvidia-smi", f"echo {gpus}; [ -n '{gpus}' ]")
        command("sinfo", f"echo {cluster}")
        (log := tmp_path / "log").write_text("")
        variables = {"PATH": f"{tmp_path}:/usr/bin:/bin", "DEPTHPLUG_VENV": f"{venv}", **variables}
        subprocess.run([ROOT / "scripts/setup.sh"], env=variables, check=True, capture_output=True)
        return log.read_text().split()

    venv = tmp_path / "venv"
    command(
        "micromamba",
        f'echo "$9" $CONDA_OVERRIDE_CUDA > {tmp_path}/log; mkdir -p {venv}/bin; cd {venv}/bin\n'
        "touch fairseq-train torchrun; ln -s /bin/true python",
    )
    assert (builds(), builds()) == (["pytorch=*=cpu*"], [])
    assert (builds("GPU 0"), builds()) == (["pytorch=*=cuda*"], [])
    assert (builds(DEPTHPLUG_DEVICE="cpu"), builds("GPU 0")) == (["pytorch=*=cpu*"], [])
    shutil.rmtree(venv)
    assert builds(cluster="gpu:a100:8") == ["pytorch=*=cuda*", "12.9"]


def test_a_missing_fairseq_gets_one_line(tmp_path):
    (tmp_path / "fairseq.py").write_text("raise ModuleNotFoundError(name='fairseq')")
    (tmp_path / "depthplug").symlink_to(ROOT / "depthplug")
    done = python("-m", "depthplug", "corpus", "iwslt14", "out", cwd=tmp_path)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert "fairseq is missing" in line
