#!/usr/bin/env bash
# Runs the tests with the lowest version of each library that setup.py allows, laid over the
# checkout's environment. It takes as long as the tests, so CI does not run it. PyTorch's lowest is
# that of the conda build. Arguments go to pytest.
set -euo pipefail
# shellcheck source=scripts/environment.sh
source "$(dirname "$0")/../environment.sh"
site=$(mktemp -d)
trap 'rm -rf "$site"' EXIT
sed -n '/install_requires/,/^    \],/p' "$root/setup.py" |
  sed -nE '/"torch/d; s/^ *"([a-z-]+)(\[.*\])?>=([0-9.]+).*/\1==\3/p' > "$site/lowest.txt"
python -m pip install --quiet --no-deps --target "$site" --requirement "$site/lowest.txt"
python -m pip install --quiet --target "$site" httpx # An older huggingface-hub needs it.
# The environment's own libraries may name pytest plugins that their lowest versions lack.
PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 PYTHONPATH=$site:$PYTHONPATH "$root/scripts/test.sh" -p xdist.plugin "$@"
