#!/usr/bin/env bash
# TED8: English with eight related and with eight diverse languages, binarised in OUT/related and
# OUT/diverse. Each serves both directions. A rerun skips what is finished.
# Usage: [VOCAB_SIZE=32000] ted.sh OUT [ARCHIVE_OR_FOLDER] [--mirror URL]
set -euo pipefail
out=${1:?usage: ted.sh OUT [ARCHIVE_OR_FOLDER] [--mirror URL]}
shift
[[ ${1:---} == --* ]] || set -- --given "$@"
# shellcheck source=scripts/environment.sh
source "$(dirname "$0")/../scripts/environment.sh"
declare -A langs=([related]="az,be,cs,gl,pt,ru,sk,tr" [diverse]="bg,bs,el,fr,hi,ko,mk,mr")

[ -d "$out/raw" ] || depthplug fetch ted --out "$out/raw" --langs "${langs[related]},${langs[diverse]}" "$@"
for set in related diverse; do
  [ -d "$out/$set" ] || depthplug prepare --lang-pairs "en-${langs[$set]//,/,en-}" \
    --train "$out/raw/train.{pair}" --valid "$out/raw/valid.{pair}" --test "$out/raw/test.{pair}" \
    --vocab-size "${VOCAB_SIZE:-32000}" --character-coverage 0.9999 \
    --keep-duplicates --keep-overlap --out "$out/$set"
done
