#!/usr/bin/env bash
# Trains one tiny N×M model on Multi30k German to English, decodes the test set at all 36 depths,
# and shows a few translations. A rerun resumes. With no data and no network it runs on a
# generated corpus instead.
# Usage: [UPDATES=1050] quickstart.sh [OUT]
set -euo pipefail
# shellcheck source=scripts/environment.sh
source "$(dirname "$0")/environment.sh"
out=${1:-$root/runs/quickstart}

# Each corpus has its own folder, so a rerun that finds Multi30k does not resume the toy model.
run=$out/multi30k
label="Multi30k de-en, test 2016"
updates=${UPDATES:-1050}
status=0
"$root/data_prep/multi30k.sh" "$run" || status=$?
if [ "$status" -eq 3 ]; then
  run=$out/generated
  label="GENERATED toy corpus, not real text"
  updates=${UPDATES:-150}
  echo "Multi30k is not at hand and cannot be downloaded. Using a $label."
  if [ ! -d "$run/bin" ]; then
    depthplug fetch generated --out "$run/raw"
    depthplug prepare -s de -t en --train "$run/raw/train" --valid "$run/raw/valid" \
      --test "$run/raw/test" --vocab-size 500 --out "$run/bin"
  fi
elif [ "$status" -ne 0 ]; then
  exit "$status"
fi

if [ ! -f "$run/checkpoint.pt" ]; then
  if [ ! -d "$run/model" ] || [ -d "$run/model/unfinished" ]; then
    echo "== Training for $updates updates"
    depthplug train "$run/bin" --updates "$updates" --label "$label" --out "$run/model" >/dev/null
  fi
  ln -sfn model/grid "$run/grid"
  ln -sf model/checkpoint.pt "$run/checkpoint.pt"
fi

if [ ! -f "$run/grid/grid.txt" ]; then
  depthplug grid "$run/checkpoint.pt" --source "$run/bin/text/test.de" \
    --reference "$run/bin/text/test.en" --max-len-a 2 --max-len-b 10 \
    --label "$label" --out "$run/grid" >/dev/null
fi

echo "== The depth grid: $run/grid/grid.png"
cat "$run/grid/grid.txt"

echo "== Some translations ($label)"
head -n 3 "$run/bin/text/test.de"
for cell in 6+6 6+2 1+1; do
  echo "-- $cell layers"
  head -n 3 "$run/bin/text/test.de" |
    depthplug translate "$run/checkpoint.pt" --encoder-depth "${cell%+*}" --decoder-depth "${cell#*+}"
done
echo "== The model: $run/checkpoint.pt"
