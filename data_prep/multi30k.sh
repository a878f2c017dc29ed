#!/usr/bin/env bash
# Multi30k German to English: raw text in OUT/raw, and binarised data in OUT/bin.
# The files come from $DEPTHPLUG_DATA/multi30k, or else by a checksummed download.
# The exit status is 3 if neither has them. A rerun skips what is finished.
# Usage: multi30k.sh OUT [VOCABULARY_SIZE]
set -euo pipefail
out=${1:?usage: multi30k.sh OUT [VOCABULARY_SIZE]}
# shellcheck source=scripts/environment.sh
source "$(dirname "$0")/../scripts/environment.sh"

if [ ! -d "$out/bin" ]; then
  depthplug fetch multi30k --out "$out/raw"
  depthplug prepare -s de -t en --train "$out/raw/train" --valid "$out/raw/valid" \
    --test "$out/raw/test" --vocab-size "${2:-4000}" --out "$out/bin"
fi
