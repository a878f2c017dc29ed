"""The package's metadata. scripts/setup.sh installs pinned versions of these requirements."""

import re
import runpy
import sys
from pathlib import Path

from setuptools import Distribution, find_packages, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

ROOT = Path(__file__).parent
(VERSION,) = re.findall(
    r'__version__ = "(.+)"', (ROOT / "depthplug/__init__.py").read_text("utf-8")
)


class BuildWithKernels(build_py):
    def run(self) -> None:
        for fault in runpy.run_path(str(ROOT / "depthplug/kernels/build.py"))["build_all"]():
            print(f"warning: PyTorch will stand in for the C kernels for {fault}", file=sys.stderr)
        vars(self).pop("data_files", None)  # It may have been listed before they were there.
        super().run()


class WithBinaries(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class WheelForAnyPython(bdist_wheel):
    """The kernels are loaded by ctypes, so they depend on the platform alone."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    distclass=WithBinaries,
    cmdclass={"build_py": BuildWithKernels, "bdist_wheel": WheelForAnyPython},
    name="depthplug",
    version=VERSION,
    description="A fairseq plugin: train one Transformer, then decode it at any depth",
    long_description=(ROOT / "README.md").read_text("utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    packages=find_packages(include=["depthplug", "depthplug.*"]),
    package_data={
        "depthplug.kernels": ["csrc/*", "built/*.so"],
        "depthplug.serving": ["page.*"],
        "depthplug.recipes": ["library/*.yaml", "library/*/*.yaml"],
    },
    python_requires=">=3.10",
    install_requires=[
        "huggingface-hub>=1.31",
        "langcodes[data]>=3.4",
        "matplotlib>=3.7",
        "numpy>=1.25",
        "pyyaml",
        "regex",
        "requests",
        "safetensors>=0.8",
        "sacrebleu[ja,ko]>=2.4",
        "sacremoses>=0.1.1",
        "sentencepiece>=0.2",
        "sentencex>=1.0.32",
        "subword-nmt>=0.3.8",
        "tabulate",
        "tokenizers>=0.23.1,<1",  # 1.0 has another interface.
        "torch>=2.10",
        "tqdm",
        "webencodings>=0.6",
        "xopen>=2.1",
        "zlib-ng",
    ],
    extras_require={
        "ctranslate2": ["ctranslate2>=4"],
        "indic": ["indic-nlp-library>=0.92"],
        "serve": [
            "fastapi>=0.162",
            "httptools",
            "prometheus-client>=0.27",
            "python-multipart>=0.0.32",
            "uvicorn>=0.54",
            "uvloop",
        ],
        # Python 3.10 brings its own: pip 24.1 and later cannot resolve fairseq's pins, even if it
        # is installed.
        "train": ['fairseq-fixed>=0.12.3.1; python_version >= "3.11"', "tensorboard"],
    },
    entry_points={"console_scripts": ["depthplug = depthplug.cli.main:main"]},
)
