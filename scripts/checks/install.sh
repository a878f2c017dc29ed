#!/usr/bin/env bash
# Installs depthplug by a plain pip into an environment, then prepares, trains and translates with
# it outside the checkout. It may download gigabytes, so CI does not run it.
# Usage: install.sh NEW_ENVIRONMENT URL (file:// for a wheel, or git+...)
set -euo pipefail
bin=$(cd "${1:?name an environment}" && pwd)/bin
"$bin/python" -m pip install "depthplug[train] @ ${2:?name the URL of a wheel or of the git repository}"

export PATH=$bin:$PATH
unset PYTHONPATH
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
depthplug fetch generated --out raw
depthplug prepare -s de -t en --train raw/train --valid raw/valid --vocab-size 500 --out data
fairseq-train data --user-dir "$(depthplug path)" --task depth_translation \
  --arch depth_transformer_tiny --encoder-layers 2 --decoder-layers 2 --criterion nxm_loss \
  --optimizer adam --lr 2e-3 --max-tokens 512 --max-update 60 --save-dir model
depthplug translate model/checkpoint_last.pt --decoder-depth 1 --input raw/test.de --output test.en
[ "$(grep -c . test.en)" -eq "$(grep -c . raw/test.de)" ]
echo "install.sh: passed with $(depthplug path)"
