#!/usr/bin/env bash
# Does a decoder of 100 layers train? Trains narrow models on Multi30k at equal settings, and probes
# each after its first and its last update. A rerun resumes.
# Usage: deep_stacks.sh OUT [RUN...]
#   RUN is latent, pre or post. The default is all three.
set -euo pipefail
out=${1:?usage: deep_stacks.sh OUT [RUN...]}
shift
[ $# -gt 0 ] || set -- latent pre post
# shellcheck source=scripts/environment.sh
source "$(dirname "$0")/../environment.sh"

"$root/data_prep/multi30k.sh" "$out/data"
for language in de en; do
  head -n 100 "$out/data/bin/text/valid.$language" > "$out/probe.$language"
done
for run in "$@"; do
  case $run in
    pre | post) design=(--residual "$run" --criterion label_smoothed_cross_entropy) ;;
    latent)
      design=(--latent-layers decoder --criterion latent_depth_loss --gate-decoder-target 50
        --gate-soft-updates 30 --gate-anneal-updates 30 --gate-speed 20 --gate-temperature 1
        --gate-kl-weight 0.005 --gate-depth-weight 0.02)
      ;;
    *) echo "deep_stacks.sh: error: $run is not latent, pre or post" >&2 && exit 2 ;;
  esac
  for stage in first last; do
    [ ! -f "$out/$run/$stage/probe.json" ] || continue
    length=(--max-update 1 --disable-validation)
    [ "$stage" = first ] || length=(--max-update 200 --max-tokens-valid 4096)
    fairseq-train "$out/data/bin" --user-dir "$root/depthplug" --task depth_translation \
      --arch depth_transformer_tiny --encoder-layers 2 --decoder-layers 100 "${design[@]}" \
      --encoder-embed-dim 32 --encoder-ffn-embed-dim 64 --encoder-attention-heads 2 \
      --decoder-attention-heads 2 --dropout 0 --label-smoothing 0.1 --optimizer adam \
      --adam-betas '(0.9,0.98)' --lr 5e-3 --lr-scheduler inverse_sqrt --warmup-updates 50 \
      --clip-norm 1 --max-tokens 768 "${length[@]}" --num-workers 0 --seed 1 \
      --distributed-world-size 1 --log-format json --log-interval 10 --no-epoch-checkpoints \
      --save-dir "$out/$run" | tee -a "$out/$run.log"
    depthplug probe "$out/$run/checkpoint_last.pt" --source "$out/probe.de" \
      --reference "$out/probe.en" --probes gradients --out "$out/$run/$stage"
  done
done
python "$root/scripts/experiments/deep_stacks.py" "$out"
