# Makes the checkpoint of --start, which may be a stock one, decode at any depth. The weights and the
# tables are for 6+6 layers. Set `updates` to about a fifth of its own, and `batch` and `dropout` to
# its own.
extends: ../common.yaml
title: A fixed-depth model, fine-tuned with the N×M loss
bleu: sacrebleu
settings:
  batch: 32768
  updates: 20000
  warmup: 1000
  rate: 0.0005
  loss: --nxm-mode sampled
  # Exit 2 is the aim. Exits 4 and 5 follow their neighbours, and leaving them out saves time.
  weights: "*+2=5,*+4=0,*+5=0,*+6=2"
  clip: 1
  average: 1  # the last checkpoint, as the learning rate falls to 0
  beam: 5
scales:
  small: {updates: 540, warmup: 54, rate: 0.004, save_every: 540, lines: 0}
# Without its upper layers a model may never stop. Both sides get the same limit.
decode: --beam {beam} --max-len-a 2 --max-len-b 10 {search}

runs:
  original:
    start: given
  finetuned:
    start: given
    train: >-
      --arch depth_transformer --criterion nxm_loss {loss} --nxm-weights {weights}
      --lr-scheduler polynomial_decay --total-num-update {updates} --validate-interval {updates}

tables:
  - title: Before, with n encoder and m decoder layers
    columns: &columns {m: [1, 2, 3, 4, 5, 6]}
    rows: [{label: "n = {n}", each: &rows {n: [1, 2, 3, 4, 5, 6]}, system: "original/{n}+{m}"}]
  - title: After; the baseline is the original at full depth
    columns: *columns
    rows: [{label: "n = {n}", each: *rows, system: "finetuned/{n}+{m}", against: original/6+6}]
