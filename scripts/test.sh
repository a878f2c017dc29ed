#!/usr/bin/env bash
# Runs the tests. Arguments go to pytest. Tests on real corpora need DEPTHPLUG_DATA.
set -euo pipefail
# shellcheck source=scripts/environment.sh
source "$(dirname "$0")/environment.sh"
if [ -d "${DEPTHPLUG_DATA:-}" ]; then
  DEPTHPLUG_DATA=$(cd "$DEPTHPLUG_DATA" && pwd)
fi
cd "$root"
OMP_NUM_THREADS=1 exec python -m pytest --numprocesses 2 --dist worksteal "$@"
