#!/usr/bin/env bash
# Does one N×M model match a model trained for each depth? Trains tiny models on Multi30k at equal
# settings, then scores those that are finished. A rerun resumes.
# Usage: nxm_vs_fixed.sh OUT [RUN...] [-- fairseq-train flags]
#   RUN is exact, sampled, two-pass, or N+M for a fixed-depth model. The default is all eight.
set -euo pipefail
out=${1:?usage: nxm_vs_fixed.sh OUT [RUN...] [-- fairseq-train flags]}
shift
runs=()
while [ $# -gt 0 ] && [ "$1" != -- ]; do
  runs+=("$1")
  shift
done
[ $# -eq 0 ] || shift
[ ${#runs[@]} -gt 0 ] || runs=(6+6 6+2 3+3 6+1 1+1 sampled two-pass exact)
# shellcheck source=scripts/environment.sh
source "$(dirname "$0")/../environment.sh"

"$root/data_prep/multi30k.sh" "$out/data"
for run in "${runs[@]}"; do
  [ ! -f "$out/$run/checkpoint.pt" ] || continue
  case $run in
    exact | sampled) loss=(--nxm-mode "$run") ;;
    two-pass) loss=(--nxm-mode sampled --nxm-passes 2 --nxm-exits-per-token 3) ;;
    # All weight on the top cell is the ordinary loss, computed in chunks.
    [1-6]+[1-6]) loss=(--encoder-layers "${run%+*}" --decoder-layers "${run#*+}" --nxm-weights "*+*=0,$run=1") ;;
    *) echo "nxm_vs_fixed.sh: error: $run is no run, such as exact, sampled or 6+2" >&2 && exit 2 ;;
  esac
  fairseq-train "$out/data/bin" --user-dir "$root/depthplug" --task depth_translation \
    --arch depth_transformer_tiny --criterion nxm_loss "${loss[@]}" --autocast auto \
    --dropout 0.1 --label-smoothing 0.1 --optimizer adam --adam-betas '(0.9,0.98)' \
    --lr 3e-3 --lr-scheduler inverse_sqrt --warmup-updates 400 --max-epoch 10 --max-tokens 2048 \
    --num-workers 0 --seed 1 --distributed-world-size 1 --log-format simple --log-interval 100 \
    --no-epoch-checkpoints --save-dir "$out/$run" "$@"
  ln -f "$out/$run/checkpoint_best.pt" "$out/$run/checkpoint.pt"
done
python "$root/scripts/experiments/nxm_vs_fixed.py" "$out"
