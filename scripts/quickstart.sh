#!/usr/bin/env bash
# Trains one tiny N×M model on Multi30k German to English, decodes the test set at all 36 depths,
# and shows a few translations. A rerun resumes. With no data and no network it runs on a
# generated corpus instead.
# Usage: quickstart.sh [OUT]
set -euo pipefail
# shellcheck source=scripts/environment.sh
source "$(dirname "$0")/environment.sh"
out=${1:-$root/runs/quickstart}

# Each corpus has its own folder, so a rerun that finds Multi30k does not resume the toy model.
run=$out/multi30k
label="Multi30k de-en, test 2016"
updates=1200
status=0
"$root/data_prep/multi30k.sh" "$run" || status=$?
if [ "$status" -eq 3 ]; then
  run=$out/generated
  label="GENERATED toy corpus, not real text"
  updates=300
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
  echo "== Training for $updates updates; the whole log is $run/train.log"
  fairseq-train "$run/bin" --user-dir "$root/depthplug" --task depth_translation \
    --arch depth_transformer_tiny --dropout 0 --autocast auto \
    --criterion nxm_loss --nxm-mode sampled --nxm-exits-per-token 2 --label-smoothing 0.1 \
    --optimizer adam --adam-betas '(0.9,0.98)' --clip-norm 1 --lr 2.5e-3 \
    --lr-scheduler polynomial_decay --warmup-updates $((updates / 4)) \
    --total-num-update "$updates" --max-update "$updates" --max-tokens 1024 \
    --seed 1 --num-workers 0 --distributed-world-size 1 --log-format simple --log-interval 100 \
    --disable-validation --save-dir "$run/checkpoints" --no-epoch-checkpoints \
    --save-interval-updates 100 --keep-interval-updates 1 2>&1 | tee -a "$run/train.log" |
    grep --line-buffered -E 'train_inner|Loaded checkpoint|done training|rror'
  cp "$run/checkpoints/checkpoint_last.pt" "$run/checkpoint.partial"
  mv "$run/checkpoint.partial" "$run/checkpoint.pt"
fi

echo "== The depth grid: $run/grid/grid.png"
if [ -f "$run/grid/grid.json" ]; then
  cat "$run/grid/grid.txt"
else
  depthplug grid "$run/checkpoint.pt" --source "$run/bin/text/test.de" \
    --reference "$run/bin/text/test.en" --max-len-a 2 --max-len-b 10 \
    --label "$label" --out "$run/grid"
fi

echo "== Some translations ($label)"
head -n 3 "$run/bin/text/test.de"
for cell in 6+6 6+2 1+1; do
  echo "-- $cell layers"
  head -n 3 "$run/bin/text/test.de" |
    depthplug translate "$run/checkpoint.pt" --encoder-depth "${cell%+*}" --decoder-depth "${cell#*+}"
done
echo "== The model: $run/checkpoint.pt"
