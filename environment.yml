# The conda-forge build. scripts/setup.sh adds the CPU or CUDA variant of PyTorch, the packages in
# requirements/both.txt, and depthplug itself.
name: depthplug
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.10
  - fairseq=0.12.3
  - pytorch=2.10.0
  - hydra-core=1.3.7
  - omegaconf=2.3.1
  - numpy=2.2.6
  - matplotlib-base=3.10.9
  - sacrebleu=2.6.0
  - sentencepiece-python=0.2.1
  - setuptools=84.0.0
  - pip
