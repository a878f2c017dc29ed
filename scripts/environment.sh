# shellcheck shell=bash
# Sourced by the other scripts: sets $root, and puts a ready environment first on the PATH.
# With DEPTHPLUG_NO_SETUP=1 the PATH is used as it is, for a fairseq that you installed yourself.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
if [ -z "${DEPTHPLUG_NO_SETUP:-}" ]; then
  "$root/scripts/setup.sh"
  PATH=$(cd "${DEPTHPLUG_VENV:-$root/.venv}" && pwd)/bin:$PATH
  export DEPTHPLUG_NO_SETUP=1
fi
export PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH}
depthplug() { python -m depthplug "$@"; }
