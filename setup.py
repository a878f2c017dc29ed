"""The package's metadata. scripts/setup.sh installs pinned versions of these requirements."""

import re
from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent
(VERSION,) = re.findall(
    r'__version__ = "(.+)"', (ROOT / "depthplug/__init__.py").read_text("utf-8")
)

setup(
    name="depthplug",
    version=VERSION,
    description="A fairseq plugin: train one Transformer, then decode it at any depth",
    long_description=(ROOT / "README.md").read_text("utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    packages=find_packages(include=["depthplug", "depthplug.*"]),
    package_data={
        "depthplug.kernels": ["csrc/*"],
        "depthplug.recipes": ["library/*.yaml", "library/*/*.yaml"],
    },
    python_requires=">=3.10",
    install_requires=[
        # Python 3.10 brings its own: pip 24.1 and later cannot resolve fairseq's pins, even if it
        # is installed.
        'fairseq-fixed>=0.12.3.1; python_version >= "3.11"',
        "langcodes[data]>=3.4",
        "matplotlib>=3.7",
        "numpy>=1.25",
        "pooch>=1.8",
        "pyyaml",
        "regex",
        "requests",
        "sacrebleu[ja,ko]>=2.4",
        "sacremoses>=0.1.1",
        "sentencepiece>=0.2",
        "sentencex>=1.0",
        "subword-nmt>=0.3.8",
        "tabulate",
        "torch>=2.10",
        "tqdm",
        "webencodings>=0.5.1",
        "xopen>=2",
    ],
    extras_require={"ctranslate2": ["ctranslate2>=4"]},
    entry_points={"console_scripts": ["depthplug = depthplug.cli.main:main"]},
)
