#!/usr/bin/env bash
# Runs the engine's GPU tests and its benchmark. It installs nothing, and needs only a Python with
# PyTorch: that of $PYTHON, or python3. Arguments go to the benchmark.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
export PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH}
export DEPTHPLUG_TEST_DEVICE=${DEPTHPLUG_TEST_DEVICE:-cuda}

if ! "$python" -c "import torch; torch.zeros(1, device='$DEPTHPLUG_TEST_DEVICE')" 2> /dev/null; then
  echo "gpu.sh: error: $python has no PyTorch that finds the device $DEPTHPLUG_TEST_DEVICE" >&2
  exit 1
fi
status=0
"$python" -m unittest tests.gpu.test_engine || status=$?
"$python" scripts/benchmarks/steps.py --device "$DEPTHPLUG_TEST_DEVICE" "$@"
exit "$status"
