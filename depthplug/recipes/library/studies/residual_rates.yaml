# Short trials for each residual design's learning rate, on the validation set. For scale `small`.
extends: ../residuals/translation.yaml
title: A small study of the residual designs' learning rates
test: false
settings:
  rates: 0.00125,0.0025,0.005,0.01,0.02
scales:
  small: {depths: "6", updates: 300, warmup: 75, save_every: 300}
  smoke: {depths: "1", rates: "0.0025,0.005"}

runs:
  "{design}-{depth}": ~
  "{design}-{depth}-{rate}":
    each: {design: "{designs}", depth: "{depths}", rate: "{rates}"}
    train: >-
      --arch depth_transformer --share-all-embeddings --encoder-layers {depth}
      --encoder-embed-dim {width} --encoder-ffn-embed-dim {ffn_width}
      --encoder-attention-heads {heads} --criterion nxm_loss --nxm-mode sampled
      --nxm-exits-per-token 2

tables:
  - title: By learning rate
    columns: {rate: "{rates}"}
    show: [loss]
    rows:
      - label: "{design}, {depth}+{depth} layers"
        each: {design: "{designs}", depth: "{depths}"}
        system: "{design}-{depth}-{rate}/default"
