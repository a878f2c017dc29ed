#!/usr/bin/env bash
# Tests and times depthplug on a GPU, in stages, or with --bundle DIR packs all that this needs for
# a machine without a network. It runs on the Python of $PYTHON, or python3. Try --help.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
if [ "${1:-}" = --bundle ]; then
  # shellcheck source=scripts/environment.sh
  source "$here/environment.sh"
  exec python "$here/gpu/packing.py" "${@:2}"
fi
exec "${PYTHON:-python3}" "$here/gpu/running.py" "$@"
