# One N×M model against dedicated ones, and exits against fixed depths. Data: data_prep/iwslt15.sh.
extends: ../common.yaml
title: One model for all depths, IWSLT15 en→vi
bleu: tokenised
settings:
  # Common values for a corpus of this size, which we have not tuned.
  model: --arch depth_transformer --residual pre --share-all-embeddings
  optimizer: --optimizer adam --adam-betas (0.9,0.98) --weight-decay 0.0001
  loss: --nxm-mode sampled --nxm-passes 2
  dropout: 0.3
  batch: 8192
  rate: 0.001
  updates: 20000
  warmup: 2000
  average: 1
  lenpen: 1
scales:
  # Two cores train the N×M model in about 75 minutes.
  small:
    model: --arch depth_transformer_tiny --mimetic-init
    optimizer: --optimizer soap --weight-decay 0.08
    precision: --autocast auto --num-workers 0 --max-valid-steps 8
    loss: --nxm-mode sampled --nxm-exits-per-token 2
    dropout: 0.05
    batch: 4096
    gpu_tokens: 4608
    rate: 0.004
    updates: 6000
    warmup: 150
    lines: 0
    search: --max-len-a 2 --max-len-b 10
train: >-
  {model} {precision} --dropout {dropout} {smoothing} {optimizer} --clip-norm 1 --lr {rate}
  --lr-scheduler polynomial_decay --warmup-updates {warmup} --total-num-update {updates}
  --max-update {updates} --save-interval-updates {save_every} --validate-interval {updates}
  --save-interval {updates} --log-format simple --skip-invalid-size-inputs-valid-test
decode: --tokenized --lenpen {lenpen} {search}

runs:
  nxm:
    train: --criterion nxm_loss {loss}
    grid: --encoder-depth 3,6
  # All weight on the top cell is the ordinary loss, computed in chunks.
  fixed-6+{m}:
    each: {m: [6, 2]}
    train: --criterion nxm_loss --decoder-layers {m} --nxm-weights *+*=0,6+{m}=1
    grid: --encoder-depth 6 --decoder-depth {m}

tables:
  - title: The baseline is the model for that depth; the published figure is of Transformer base
    columns: {cell: "6+6,6+2"}
    rows:
      - {label: Fixed depth, system: &baseline "fixed-{cell}/{cell}", paper: [28.54, ~]}
      - {label: N×M, system: "nxm/{cell}", against: *baseline}
