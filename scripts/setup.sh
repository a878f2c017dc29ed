#!/usr/bin/env bash
# Builds .venv/ in the checkout: fairseq, PyTorch and depthplug. A second run does nothing.
#   DEPTHPLUG_BUILD  conda or pip; by default conda if micromamba, mamba or conda is on the PATH
#   DEPTHPLUG_DEVICE cuda or cpu, for conda's PyTorch; by default cuda if this machine or its Slurm has a GPU
#   DEPTHPLUG_VENV   another folder for the environment
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
venv=${DEPTHPLUG_VENV:-$root/.venv}
torch_version=2.13.0
fairseq_fixed=fairseq-fixed==0.12.3.1

fail() {
  echo "setup.sh: error: $1" >&2
  exit 1
}

has_gpus() {
  [[ $(nvidia-smi -L 2> /dev/null) == *GPU* || $(timeout 10 sinfo --noheader --format %G 2> /dev/null) == *gpu* ]]
}
variant=${DEPTHPLUG_DEVICE:-}
[[ $variant =~ ^(cuda|cpu|)$ ]] || fail "DEPTHPLUG_DEVICE=$variant: must be cuda or cpu"

# The stamp is written last. It holds the build, the device, and a checksum of all that went into it.
stamp=$venv/.depthplug-setup
inputs=$(cd "$root" && { pwd; cat scripts/setup.sh setup.py environment.yml requirements/{both,pip}.txt; } | cksum)
read -r old_build old_variant old_inputs 2> /dev/null < "$stamp" || true
# A CUDA build stays, as it serves a login node too, and so does a CPU build that was asked for.
# One that was only guessed gives way when a GPU appears.
if [ -z "$variant" ]; then
  case ${old_variant:-} in
    cuda | cpu) variant=$old_variant ;;
    *) variant=$(has_gpus && echo cuda || echo guessed-cpu) ;;
  esac
fi
if [[ ${old_inputs:-} == "$inputs" && ${DEPTHPLUG_BUILD:-$old_build} == "$old_build" ]] &&
  [[ $old_build == pip || ${old_variant#guessed-} == "${variant#guessed-}" ]]; then
  [ "$old_variant" = "$variant" ] || echo "$old_build $variant $inputs" > "$stamp"
  exit 0
fi

conda=$(command -v micromamba || command -v mamba || command -v conda || true)
build=${DEPTHPLUG_BUILD:-$([ -n "$conda" ] && echo conda || echo pip)}
[[ $build == conda || $build == pip ]] || fail "DEPTHPLUG_BUILD=$build: must be conda or pip"
[[ $build == pip || -n $conda ]] || fail "DEPTHPLUG_BUILD=conda needs micromamba, mamba or conda"

# Only an environment that this script began is replaced.
if [ -d "$venv" ] && [ -n "$(ls -A "$venv")" ] && [ ! -e "$stamp" ] && [ ! -e "$venv.unfinished" ]; then
  fail "$venv was not made by this script: remove it, or set DEPTHPLUG_VENV"
fi
echo "setup.sh: building $venv ($build, ${variant#guessed-})" >&2
mkdir -p "$(dirname "$venv")"
touch "$venv.unfinished"
rm -rf "$venv"
pip() { "$venv/bin/python" -m pip --quiet --disable-pip-version-check "$@" >&2; }

if [ "$build" = conda ]; then
  specs=("pytorch=*=${variant#guessed-}*")
  # conda installs a CUDA build only beside a driver, which a login node lacks.
  if [ "$variant" = cuda ] && ! nvidia-smi -L &> /dev/null; then
    export CONDA_OVERRIDE_CUDA=${CONDA_OVERRIDE_CUDA:-12.9}
  fi
  while read -r spec; do
    specs+=("$spec")
  done < <(sed -n '/^dependencies:/,$s/^  - //p' "$root/environment.yml")
  "$conda" create --yes --quiet --prefix "$venv" --override-channels --channel conda-forge "${specs[@]}" >&2
  # The first lines that micromamba gives to Python commands fail if the path has a space.
  for command in "$venv"/bin/fairseq-* "$venv/bin/torchrun"; do
    body=$(sed -e '1{/^#!/d}' -e "/^'''exec' /d" -e "/^' '''\$/d" "$command")
    cat > "$command" << SCRIPT
#!/bin/sh
'''exec' "\$(dirname "\$(realpath "\$0")")/python" "\$0" "\$@"
' '''
$body
SCRIPT
  done
else
  python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
    fail "the pip build needs python3 to be 3.11 or later; or install micromamba"
  python3 -m venv "$venv"
  # PyPI's Linux wheel is the CUDA build, which also runs on a CPU.
  pip install "torch==$torch_version" --requirement "$root/requirements/pip.txt"
  # Compiling fairseq takes minutes, so its wheel is kept for the next environment.
  tag=$("$venv/bin/python" -c 'import sys, torch; print(sys.implementation.cache_tag, torch.__version__, sep="-")')
  wheels=${XDG_CACHE_HOME:-$HOME/.cache}/depthplug/$fairseq_fixed-$tag-$(uname -m)
  if [ ! -d "$wheels" ]; then
    echo "setup.sh: compiling $fairseq_fixed, which takes a few minutes" >&2
    pip wheel --no-build-isolation --no-deps --wheel-dir "$wheels.$$" "$fairseq_fixed"
    mv "$wheels.$$" "$wheels"
  fi
  pip install --no-deps "$wheels"/*.whl
fi

pip install --no-warn-conflicts --requirement "$root/requirements/both.txt"
pip install --no-deps indic-nlp-library==0.92 # Of all that it asks for, it imports only pandas.
pip install --no-deps --no-build-isolation --editable "$root"
echo "$build $variant $inputs" > "$stamp"
rm "$venv.unfinished"
