#!/usr/bin/env bash
# Which exit policy is best at an average exit of 1.5? Trains a tiny N×M model on Multi30k, tunes on
# the validation set and scores on the test set. STUDY may be that of nxm_vs_fixed.sh, whose fixed
# 6+6 model then serves as a baseline. A rerun resumes.
# Usage: exit_policies.sh STUDY [RUN...] [-- decoding flags]
#   RUN is nxm (fixed depths, confidence and the oracle), selector, CLASSIFIER-ORACLE (one on the
#   frozen model, such as geometric-likelihood), or joint or joint-long (the whole model trains on).
#   The default is all.
set -euo pipefail
study=${1:?usage: exit_policies.sh STUDY [RUN...] [-- decoding flags]}
shift
runs=()
while [ $# -gt 0 ] && [ "$1" != -- ]; do
  runs+=("$1")
  shift
done
[ $# -eq 0 ] || shift
decoding=("$@")
[ ${#runs[@]} -gt 0 ] || runs=(nxm selector {sequence,multinomial,geometric}-{correctness,likelihood} joint{,-long})
# shellcheck source=scripts/environment.sh
source "$(dirname "$0")/../environment.sh"
data=$study/data/bin
text=$data/text
nxm=$study/exits/nxm/checkpoint.pt

fail() {
  echo "exit_policies.sh: error: $1" >&2
  exit 2
}

# train UPDATES FLAG...: it leaves $model. The learning rate falls to 0.
train() {
  [ ! -f "$model" ] || return 0
  fairseq-train "$data" --user-dir "$root/depthplug" --task depth_translation \
    --arch depth_transformer_tiny --autocast auto --dropout 0.1 --label-smoothing 0.1 \
    --optimizer adam --adam-betas '(0.9,0.98)' --lr-scheduler polynomial_decay \
    --warmup-updates $(($1 / 10)) --total-num-update "$1" --max-update "$1" --max-tokens 2048 \
    --num-workers 0 --seed 1 --distributed-world-size 1 --validate-interval "$1" \
    --log-format simple --log-interval 50 --no-epoch-checkpoints --save-dir "${model%/*}" "${@:2}"
  ln -f "${model%/*}/checkpoint_last.pt" "$model"
}

# tune NAME TEXT FLAG...
tune() {
  [ ! -f "$out/$1/policy.json" ] || return 0
  depthplug tune "$model" --source "$2.de" --reference "$2.en" --out "$out/$1" "${decoding[@]}" "${@:3}"
}
# The bound is a little under 1.5, as other text takes other exits.
shallow=("$text/valid" --max-average-exit 1.45)

# untuned NAME SETTINGS: a policy with no threshold.
untuned() {
  mkdir -p "$out/$1"
  echo "{\"format_version\": 1, \"exit_policy\": \"$1\"${2:+, $2}}" > "$out/$1/policy.json"
}

# score FLAG...: all policies of this run on the test set, beside fixed depths.
score() {
  local policies=() file
  for file in "$out"/{learned,confidence,selector,random,all}/policy.json; do
    [ ! -f "$file" ] || policies+=(--policy-file "$file")
  done
  depthplug grid "$model" --source "$text/test.de" --reference "$text/test.en" \
    --out "$out/test" "${policies[@]}" "${decoding[@]}" "$@"
}

"$root/data_prep/multi30k.sh" "$study/data"
# With the 560 updates of the joint run, this is as long as the other study's 10 epochs.
model=$nxm
train 2230 --lr 3e-3 --criterion nxm_loss --nxm-mode sampled --nxm-exits-per-token 3 \
  --nxm-weights '*+1=3,*+2=2'

halting=(--finetune-from-model "$nxm" --criterion exit_oracle_loss --halting)
for run in "${runs[@]}"; do
  out=$study/exits/$run
  model=$out/checkpoint.pt
  [ ! -f "$out/test/grid.json" ] || continue
  case $run in
    nxm)
      untuned random '"decoder_depth": 2'
      tune confidence "${shallow[@]}" --exit-policy confidence
      score
      continue
      ;;
    selector)
      model=$nxm
      mkdir -p "$out"
      # It learns from the odd lines, and its threshold is tuned on the even ones.
      for language in de en; do
        sed -n '1~2p' "$text/valid.$language" > "$out/odd.$language"
        sed -n '2~2p' "$text/valid.$language" > "$out/even.$language"
      done
      [ -f "$out/selector.json" ] || depthplug selector "$model" --source "$out/odd.de" \
        --reference "$out/odd.en" --out "$out/selector.json" "${decoding[@]}"
      # No threshold takes it down to the others' average exit.
      tune selector "$out/even" --max-average-exit 3 --exit-policy selector --selector "$out/selector.json"
      score --encoder-depth 6 --decoder-depth 6
      continue
      ;;
    joint | joint-long)
      if [ "$run" = joint ]; then
        stage=(560 --exit-weights 'n^-2' --lr 1e-3)
      else
        stage=(1120 --exit-weights 'n^-3' --lr 2e-3 --exit-alpha 0.3)
      fi
      train "${stage[@]}" "${halting[@]}" geometric --exit-oracle likelihood --exit-lambda 0.3
      untuned random '"decoder_depth": 2'
      time tune all "${shallow[@]}"
      tune learned "${shallow[@]}" --exit-policy learned
      score --encoder-depth 6
      continue
      ;;
    # Without a threshold, λ and σ set the average exit. They were chosen on the validation set.
    sequence-correctness) oracle=(--exit-lambda 0.1) ;;
    sequence-likelihood) oracle=(--exit-lambda 1.6) ;;
    multinomial-correctness) oracle=(--exit-lambda 0.01 --exit-sigma 200) ;;
    multinomial-likelihood) oracle=(--exit-lambda 0.12 --exit-sigma 1) ;;
    geometric-correctness) oracle=(--exit-lambda 0.1) ;;
    geometric-likelihood) oracle=(--exit-lambda 0.3) ;;
    *) fail "$run is not nxm, selector, joint, joint-long or a classifier and an oracle such as geometric-likelihood" ;;
  esac
  train 150 "${halting[@]}" "${run%-*}" --exit-oracle "${run#*-}" "${oracle[@]}" \
    --exit-freeze-model --lr 1e-2
  case $run in
    geometric-*) tune learned "${shallow[@]}" --exit-policy learned ;;
    *) untuned learned ;;
  esac
  score --encoder-depth 6 --decoder-depth 6
done
python "$root/scripts/experiments/exit_policies.py" "$study"
