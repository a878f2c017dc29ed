# Closes the gap of the one-layer decoder. All runs but the baseline fine-tune the checkpoint of
# --start, a 6+6 N×M model, which is also the teacher that translates the sources of --text.
# For a fair baseline, set `updates` to those of --start plus `more_updates`.
extends: ../common.yaml
title: Distillation for a one-layer decoder
bleu: sacrebleu
settings:
  model: --arch depth_transformer --share-all-embeddings  # of the baseline: make it that of --start
  batch: 32768
  updates: 100000
  warmup: 4000
  rate: 0.0007
  more_updates: 20000
  more_warmup: 1000
  more_rate: 0.0005
  weights: "*+*=1,6+1=6,6+6=6"
  average: 1  # the last checkpoint, as the learning rate falls to 0
  beam: 5
scales:
  small:
    updates: 2790
    warmup: 279
    more_updates: 560
    more_warmup: 56
    more_rate: 0.001
    save_every: 560
    lines: 0
  smoke: {average: 1}
decode: --beam {beam} {search}

runs:
  baseline:
    train: >-
      {model} --criterion label_smoothed_cross_entropy --decoder-layers 1
      --lr-scheduler polynomial_decay --total-num-update {updates}
    grid: --encoder-depth 6
  references:
    start: given
    train: &finetune >-
      --arch depth_transformer --criterion nxm_loss --nxm-mode sampled --nxm-exits-per-token 2
      --nxm-weights {weights} --nxm-distill {distill} --lr {more_rate} --warmup-updates {more_warmup}
      --lr-scheduler polynomial_decay --total-num-update {more_updates} --max-update {more_updates}
    each: {distill: [0]}
    grid: &grid --encoder-depth 6 --decoder-depth 1,2
  deepest-cell:
    {start: given, train: *finetune, each: {distill: [0.5]}, grid: *grid}
  sequences:
    {start: given, teacher: given, train: *finetune, each: {distill: [0]}, grid: *grid}

tables:
  - title: Six encoder and m decoder layers; the baseline is a model trained for 6+1 alone
    columns: {m: [1, 2, 6]}
    rows:
      - {label: Baseline, system: "baseline/6+{m}"}
      - {label: No distillation, system: "references/6+{m}", against: &baseline baseline/6+1}
      - {label: From the deepest cell, system: "deepest-cell/6+{m}", against: *baseline}
      - {label: Sequence-level, system: "sequences/6+{m}", against: *baseline}
