#!/usr/bin/env bash
# Runs the tests. Arguments go to pytest. Tests on real corpora need DEPTHPLUG_DATA.
set -euo pipefail
# shellcheck source=scripts/environment.sh
source "$(dirname "$0")/environment.sh"
if [ -d "${DEPTHPLUG_DATA:-}" ]; then
  DEPTHPLUG_DATA=$(cd "$DEPTHPLUG_DATA" && pwd)
fi
cd "$root"
unset PYTHONDONTWRITEBYTECODE # The tests start Python some hundred times.
# Some tests use two threads, which must not spin while the other worker has the second core.
export OMP_NUM_THREADS=1 OMP_WAIT_POLICY=PASSIVE
exec python -m pytest --numprocesses 2 --dist worksteal "$@"
