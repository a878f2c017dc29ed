# Not an experiment of the paper: its sweep for translation, with the N×M loss. Both stacks have
# `depth` layers, and at depth 6 the sizes are Transformer base's, or at scale `small` the tiny model's.
# Data: any pair with one vocabulary, such as from data_prep/wmt16_en_de.sh or multi30k.sh.
extends: settings.yaml
title: Residual designs, translation
bleu: sacrebleu
settings:
  size: 44040192
  heads: 8
  depths: 6,12,24
  batch: 32768
  rate: 0.001
  last_rate: 0.00001
  updates: 100000
  warmup: 4000
  decay: 0
scales:
  # In fp32 on any CPU. Two epochs of Multi30k need no dropout.
  small:
    precision: --num-workers 0 --disable-validation
    size: 2752512
    depths: 6,12
    dropout: 0
    batch: 1024
    rate: 0.0025
    updates: 1200
    warmup: 300
    save_every: 1200
    lines: 0
  smoke: {size: 14000}
decode: "{search}"

runs:
  "{design}-{depth}":
    each: {design: "{designs}", depth: "{depths}"}
    train: >-
      --arch depth_transformer --share-all-embeddings --encoder-layers {depth}
      --encoder-embed-dim {width} --encoder-ffn-embed-dim {ffn_width} --decoder-ffn-embed-dim {ffn_width}
      --encoder-attention-heads {heads} --criterion nxm_loss --nxm-mode sampled
      --nxm-exits-per-token 2
    grid: --encoder-depth {half_depth},{depth} --decoder-depth {half_depth},{depth}

tables:
  - title: At full depth, by layers in each stack
    columns: {depth: "{depths}"}
    show: [loss, bleu, seconds, parameters]
    rows:
      - label: "{design}"
        each: {design: "{designs}"}
        system: "{design}-{depth}/default"
        against: pre-{depth}/default
  - title: With half of the layers of both stacks
    columns: {depth: "{depths}"}
    show: [bleu, seconds]
    rows:
      - label: "{design}"
        each: {design: "{designs}"}
        system: "{design}-{depth}/{half_depth}+{half_depth}"
        against: pre-{depth}/{half_depth}+{half_depth}
