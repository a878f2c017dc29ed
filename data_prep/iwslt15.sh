#!/usr/bin/env bash
# IWSLT15 English to Vietnamese: tokenised text in OUT/raw, and binarised data in OUT/bin.
# The files come from $DEPTHPLUG_DATA/iwslt15, or else by download. A rerun skips what is finished.
# Usage: [VOCAB_SIZE=4000] iwslt15.sh OUT [--mirror URL]
set -euo pipefail
out=${1:?usage: iwslt15.sh OUT [--mirror URL]}
shift
# shellcheck source=scripts/environment.sh
source "$(dirname "$0")/../scripts/environment.sh"

if [ ! -d "$out/bin" ]; then
  depthplug fetch iwslt15 --out "$out/raw" "$@"
  depthplug prepare -s en -t vi --train "$out/raw/train" --valid "$out/raw/valid" \
    --test "$out/raw/test" --tokenizer moses-perl --tokenized --vocab-size "${VOCAB_SIZE:-4000}" \
    --out "$out/bin"
fi
