"""Kernels that fail to compile would only make their tests skip."""

import os
import shutil
import subprocess

import pytest
import torch

from depthplug.kernels import build

pytestmark = pytest.mark.skipif(
    not (torch.cpu._is_avx2_supported() and shutil.which("cc")),
    reason="needs AVX2 and a C compiler",
)


def test_the_kernels_load():
    assert (build.library() is None) == (os.environ.get("DEPTHPLUG_NATIVE") == "0")


@pytest.mark.script
@pytest.mark.parametrize("extra", [[], ["-mavx512vnni"]])
def test_they_compile_for_avx512_on_any_x86(extra, tmp_path):
    sources = [one for one in build._SOURCES if one.suffix == ".c"]
    flags = *build._FLAGS, *build._AVX512, *extra, "-O1", "-Wall", "-Werror"
    subprocess.run(["cc", *flags, "-c", *sources], cwd=tmp_path, check=True)
