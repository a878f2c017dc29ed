"""Packs the checkout, its libraries and IWSLT15 for a machine with only Python and PyTorch."""

import argparse
import lzma
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from depthplug.base.errors import DepthplugError
from depthplug.base.outputs import whole_folder
from depthplug.kernels.build import build_all

ROOT = Path(__file__).parents[2]
MOST_BYTES = 45 * 2**20
_PLATFORMS = "manylinux2014_x86_64", *(f"manylinux_2_{one}_x86_64" for one in range(17, 29))
# What no stage reads. fairseq's large extensions, and its modules that import scikit-learn, are
# for other kinds of models.
_UNUSED = """
**/tests **/*.c **/*.cpp **/*.h **/*.a **/*.pyi **/*.pyx include share
fairseq/examples fairseq/libnat* fairseq/libbase* fairseq/ngram_repeat_block_cuda* alignment_train_*
fairseq/tasks/audio_classification.py fairseq/criterions/sentence_prediction*
lxml/includes lxml/html lxml/objectify*
numpy/f2py numpy/_core/_simd* pygments/lexers/[a-ce-oq-z]* pygments/lexers/*_builtins.py
fontTools/**/*.so fontTools/*Lib fontTools/pens fontTools/unicodedata
PIL/_avif* PIL/_webp* PIL/_imagingft* PIL/_imagingcms* pillow.libs/libavif* pillow.libs/libwebp*
pillow.libs/libharfbuzz* pillow.libs/libfreetype* pillow.libs/libbrotli* pillow.libs/liblcms*
pillow.libs/libpng* matplotlib/_qhull* matplotlib/backends/_tkagg* matplotlib/**/sample_data
matplotlib/**/images matplotlib/**/afm matplotlib/**/pdfcorefonts matplotlib/**/STIX*
matplotlib/**/DejaVuSerif* matplotlib/**/DejaVuSansMono* matplotlib/**/*Oblique*
matplotlib/**/cm*.ttf
"""
_WITH_SYMBOLS = "bitarray", "fairseq", "hypothesis", "kiwisolver", "regex", "yaml"
_RUN = """#!/usr/bin/env bash
# Unpacks this bundle at its first use, and runs its scripts/gpu.sh. Try --help.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
checkout=$(mktemp -d)
trap 'rm -rf "$checkout"' EXIT
"${PYTHON:-python3}" -m tarfile --extract "$here/checkout.tar.xz" "$checkout"
"$checkout/scripts/gpu.sh" --libraries "$here" "$@"
"""


def archive(path: Path, folder: Path, files: list[Path]) -> None:
    """Files of a kind stand together, and a large window finds what libraries have in common."""
    filters = [
        {"id": lzma.FILTER_X86},
        {"id": lzma.FILTER_LZMA2, "preset": 9 | lzma.PRESET_EXTREME},
    ]
    with lzma.open(path, "wb", filters=filters) as packed, tarfile.open(None, "w|", packed) as tar:
        for file in sorted(files, key=lambda one: (one.suffix, one)):
            tar.add(file, file.relative_to(folder), recursive=False)


def files_in(folder: Path) -> list[Path]:
    return [one for one in folder.rglob("*") if one.is_file()]


def checkout_files() -> list[Path]:
    """The code and its tests, with the compiled kernels. No stage opens the stored formats."""
    build_all()
    folders = "depthplug", "data_prep", "requirements", "scripts", "tests"
    found = [one for name in folders for one in files_in(ROOT / name)]
    found = [one for one in found if one.suffix not in (".pyc", ".xz")]
    return [*found, *ROOT.glob("pyproject.toml"), *ROOT.glob("LICENSE")]


def install(site: Path, requirements: Path, python: str) -> None:
    pins = (f"--constraint={ROOT / 'requirements' / one}" for one in ("both.txt", "pip.txt"))
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    command += ["--root-user-action=ignore"]
    command += [f"--python-version={python}", *(f"--platform={one}" for one in _PLATFORMS), *pins]
    subprocess.run([*command, f"--target={site}", f"--requirement={requirements}"], check=True)
    for path in [one for pattern in _UNUSED.split() for one in site.glob(pattern)]:
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    for library in (one for name in _WITH_SYMBOLS for one in site.glob(f"{name}/**/*.so")):
        subprocess.run(["strip", "--strip-debug", library], check=True)


def main() -> None:
    parser = argparse.ArgumentParser("gpu.sh --bundle", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR", help="a new folder")
    parser.add_argument("--python-version", default="3.12", help="that of the GPU's machine")
    parser.add_argument("--requirements", type=Path, default=ROOT / "requirements/bundle.txt")
    parser.add_argument("--data", type=Path, help="prepared data, in place of IWSLT15")
    args = parser.parse_args()
    with whole_folder(args.folder) as folder, tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if (data := args.data) is None:
            subprocess.run([ROOT / "data_prep/iwslt15.sh", scratch], check=True)
            data = scratch / "bin"
        wanted = [one for one in files_in(data) if not one.match("text/train.*")]
        archive(folder / "data.tar.xz", data, wanted)
        archive(folder / "checkout.tar.xz", ROOT, checkout_files())
        install(site := scratch / "site", args.requirements, args.python_version)
        archive(folder / "libraries.tar.xz", site, files_in(site))
        (folder / "run").write_text(_RUN)
        (folder / "run").chmod(0o755)
        sizes = {one.name: one.stat().st_size for one in files_in(folder)}
        print(*(f"{size / 2**20:5.1f} MiB  {one}" for one, size in sizes.items()), sep="\n")
        if sum(sizes.values()) > MOST_BYTES:
            raise DepthplugError(f"the bundle is larger than {MOST_BYTES >> 20} MiB")


if __name__ == "__main__":
    try:
        main()
    except (DepthplugError, subprocess.CalledProcessError) as error:
        sys.exit(f"gpu.sh: error: {error}")
