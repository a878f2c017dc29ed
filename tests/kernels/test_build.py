"""Building and choosing the C kernels, and doing without them."""

import logging
import platform
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

import depthplug
from depthplug.kernels import build, native

pytestmark = pytest.mark.skipif(not build.OWN_SETS, reason="there are no kernels for this machine")
FIND = native.library.__wrapped__
ARM_TOOLS = "aarch64-linux-gnu-gcc", "qemu-aarch64"


def test_the_best_set_of_this_processor_is_chosen(monkeypatch):
    """Kernels that failed to load would only make their tests skip."""
    monkeypatch.delenv(native.VARIABLE, raising=False)
    flags = Path("/proc/cpuinfo").read_text().split()
    names = {"amx": "amx_int8", "vnni": "avx512_vnni", "avx512": "avx512bw", "dotprod": "asimddp"}
    present = [
        one for one in build.OWN_SETS if names.get(one, one.replace("neon", "asimd")) in flags
    ]
    assert FIND().instructions == present[0]


def test_a_set_can_be_named_or_all_switched_off(monkeypatch):
    *_, lowest = build.OWN_SETS
    monkeypatch.setenv(native.VARIABLE, lowest)
    assert FIND().instructions == lowest
    monkeypatch.setenv(native.VARIABLE, "0")
    assert FIND() is None
    monkeypatch.setenv(native.VARIABLE, "sse")
    with pytest.raises(depthplug.DepthplugError, match="must be 0 or one of"):
        FIND()


@pytest.mark.parametrize("compiler", ["false", "no-such-compiler"])
def test_an_unbuilt_checkout_without_a_compiler(compiler, monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(build, "BUILT", tmp_path / "built")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("CC", compiler)
    with caplog.at_level(logging.INFO):
        assert FIND() is None
    assert "without the C kernels" in caplog.text
    assert not list(tmp_path.iterdir())


@pytest.mark.script
def test_an_unbuilt_checkout_compiles_its_own_set_once(monkeypatch, tmp_path):
    expected = FIND().instructions
    monkeypatch.setattr(build, "BUILT", tmp_path / "built")
    monkeypatch.setattr(build, "FLAGS", f"{build.FLAGS} -O0 -Wall -Werror")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert FIND().instructions == expected
    monkeypatch.setenv("CC", "false")
    assert FIND().instructions == expected
    assert len(list(tmp_path.glob("depthplug/*"))) == 1


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_translations_are_those_of_pytorchs_kernels(checkpoint, sources, precision, monkeypatch):
    expected = depthplug.load(checkpoint, device="cpu", precision=precision).translate(sources)
    monkeypatch.setattr(native, "library", lambda: None)
    found = depthplug.load(checkpoint, device="cpu", precision=precision).translate(sources)
    same = sum(map(str.__eq__, found, expected)) / len(sources)
    assert same >= (1 if precision == "fp32" else 0.7)


def printed_by(folder, compiler, flags, *runner):
    files = [Path(__file__).with_name("check.c"), *build.SOURCES]
    options = (
        *build.FLAGS.split(),
        *flags.split(),
        "-Wall",
        "-Werror",
        "-I",
        build.SOURCES[0].parent,
    )
    subprocess.run([compiler, *options, *files, "-o", folder / "check", "-lm"], check=True)
    output = subprocess.check_output([*runner, folder / "check"], env={"OMP_NUM_THREADS": "2"})
    return torch.tensor(list(map(float, output.split())))


@pytest.fixture(scope="module")
def on_x86(tmp_path_factory):
    return printed_by(tmp_path_factory.mktemp("x86"), "cc", f"{build.OWN_SETS['avx2']} -O0")


@pytest.mark.script
@pytest.mark.skipif(
    platform.machine() != "x86_64" or not all(map(shutil.which, ARM_TOOLS)),
    reason="needs Debian's gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user",
)
@pytest.mark.parametrize(("name", "core"), [("dotprod", "neoverse-n1"), ("neon", "cortex-a72")])
def test_arm_under_emulation_gives_what_x86_gives(name, core, on_x86, tmp_path):
    emulator = shutil.which(ARM_TOOLS[1]), "-L", "/usr/aarch64-linux-gnu", "-cpu", core
    flags = f"{build.INSTRUCTION_SETS['aarch64'][name]} -O0"  # It compiles much sooner.
    found = printed_by(tmp_path, ARM_TOOLS[0], flags, *emulator)
    assert len(on_x86) > 5000
    torch.testing.assert_close(found, on_x86, atol=1e-4, rtol=1e-5)
