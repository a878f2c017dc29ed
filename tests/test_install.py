"""The built package. `scripts/checks/install.sh` tries it in new environments."""

import shutil
import subprocess
import sys
import zipfile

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
    files = {str(one.relative_to(source)) for one in package.rglob("*") if one.is_file()}
    flags = "--no-deps", "--no-build-isolation", "--no-index"
    built = python("-m", "pip", "wheel", *flags, ".", cwd=source)
    assert built.returncode == 0, built.stderr
    (path,) = source.glob("*.whl")
    with zipfile.ZipFile(path) as wheel:
        assert {one for one in wheel.namelist() if ".dist-info/" not in one} == files
        wheel.extractall(site)
    assert python("-m", "depthplug", "path", cwd=site).stdout == f"{site / 'depthplug'}\n"


def test_a_missing_fairseq_gets_one_line(tmp_path):
    (tmp_path / "fairseq.py").write_text("raise ModuleNotFoundError(name='fairseq')")
    (tmp_path / "depthplug").symlink_to(ROOT / "depthplug")
    done = python("-m", "depthplug", "average", "a.pt", "--out", "b.pt", cwd=tmp_path)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert "fairseq is missing" in line
