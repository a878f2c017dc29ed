# Width against depth at a fixed size outside the embeddings, with the paper's network and its
# training at 400M.
# Data: `depthplug prepare --only-source`. The paper has FineWeb-Edu, in 50,280 types.
extends: settings.yaml
title: Residual designs, language model
task: depth_language_modeling
settings:
  size: 302000000
  heads: 16
  head_step: 2  # A head that is rotated has an even width.
  backbone: >-
    --rms-norm --gated-ffn --activation-fn swish --rotary-base 10000 --no-bias --no-scale-embedding
    --init-std 0.02
  precision: --autocast bf16
  depths: 16,20,24,28,32,42,70
  batch: 1048576  # 512 samples
  gpu_tokens: 8192
  samples: --tokens-per-sample 2048 --checkpoint-activations
  updates: 7600
  warmup: 760
  # The authors tune the rate for each design. These two are all that we know of their choices.
  rate: 0.002
  rate@lns: 0.01
  last_rate@lns: 0.001
  dropout: 0
  smoothing: ""
scales:
  small:
    size: 1200000
    depths: 3,6,12
    samples: --tokens-per-sample 64
    dropout: 0
    updates: 600
    warmup: 60
    save_every: 600
  smoke: {samples: --tokens-per-sample 16}

runs:
  "{design}-{depth}":
    each: {design: "{designs}", depth: "{depths}"}
    train: >-
      --arch depth_transformer_lm {backbone} --decoder-ffn-embed-dim {gated_ffn_width} {samples}
      --criterion cross_entropy --warmup-init-lr 0

tables:
  - title: Validation loss by layers
    columns: {depth: "{depths}"}
    show: [loss, width, parameters]
    rows:
      - {label: "{design}", each: {design: "{designs}"}, system: "{design}-{depth}/default"}
