# Huang, He, Lee and Shen 2026, arXiv 2609.21605 (version 1). A run's name ends in its layers, L.
# The depths and the 4 passes are the paper's. Its backbone is NanoChat, whose layer, widths, context
# and batch these are. The rate, the updates and Adam are ours. docs/how-to/recurrence.md has what
# is left out, such as the experts.
# Data: `depthplug prepare --only-source`.
extends: ../common.yaml
title: Trading Depth for Time (Huang et al. 2026)
task: depth_language_modeling
settings:
  depths: 16,20
  backbone: >-
    --rotary-base 10000 --qk-norm --rms-norm --activation-fn relu_squared --no-bias
    --layernorm-embedding
  # The width is 64 L, in heads of 128, also for the models of 2 L and 3 L layers.
  model: >-
    --decoder-embed-dim 1024 --decoder-ffn-embed-dim 4096 --decoder-attention-heads 8
    --tokens-per-sample 2048 --checkpoint-activations
  model@20: >-
    --decoder-embed-dim 1280 --decoder-ffn-embed-dim 5120 --decoder-attention-heads 10
    --tokens-per-sample 2048 --checkpoint-activations
  batch: 524288
  rate: 0.001
  updates: 8000
  warmup: 400
  dropout: 0
  clip: 1
  average: 1
scales:
  small:
    depths: "2"
    backbone: ""  # fairseq's
    model: >-
      --decoder-embed-dim 128 --decoder-ffn-embed-dim 512 --decoder-attention-heads 4
      --tokens-per-sample 64 --share-decoder-input-output-embed
    precision: --autocast auto --num-workers 0 --disable-validation
    dropout: 0
    batch: 1024
    rate: 0.006
    updates: 2000
    warmup: 100
    save_every: 2000
    lines: 0
  smoke:
    depths: "1"
    model: --decoder-embed-dim 16 --decoder-ffn-embed-dim 16 --tokens-per-sample 16
    average: 1
train: >-
  --arch depth_transformer_lm {backbone} {model} {precision} --dropout {dropout}
  --criterion refinement_loss
  --optimizer adam --adam-betas '(0.9,0.95)' --clip-norm {clip} --lr {rate} --lr-scheduler cosine
  --warmup-updates {warmup} --max-update {updates} --save-interval-updates {save_every}
  --log-format simple

runs:
  "plain-L{depth}":
    each: {depth: "{depths}"}
    train: --decoder-layers {depth}
  "plain-2x-L{depth}":
    each: {depth: "{depths}"}
    train: --decoder-layers {double_depth}
  "plain-3x-L{depth}":
    each: {depth: "{depths}"}
    train: --decoder-layers {triple_depth}
  "loops-{r}-L{depth}":
    each: {depth: "{depths}", r: [2, 3, 4]}
    train: --decoder-layers {depth} --loops {r}
  "ponder-{k}-L{depth}":
    each: {depth: "{depths}", k: [1, 2]}
    train: --decoder-layers {depth} --recurrence ponder --thought-tokens {k}
  "lrt-{k}-L{depth}":
    each: {depth: "{depths}", k: [0, 1, 2]}
    train: --decoder-layers {depth} --recurrence lrt --thought-tokens {k}
  "lrt-2x-L{depth}":
    each: {depth: "{depths}"}
    train: --decoder-layers {double_depth} --recurrence lrt
  "lrt-3x-L{depth}":
    each: {depth: "{depths}"}
    train: --decoder-layers {triple_depth} --recurrence lrt
  "no-{part}-L{depth}":
    each: {depth: "{depths}", part: [cross-token-recurrence, kv-feedback]}
    train: --decoder-layers {depth} --recurrence lrt --thought-tokens 1 --no-{part}

tables:
  - title: By L. The paper's figures for the LRT without thoughts are solved from its shares.
    columns: {depth: "{depths}"}
    show: [bits, blocks, parameters, share]
    rows:
      - {label: Transformer, system: "plain-L{depth}/default"}
      - {label: LRT, system: "lrt-0-L{depth}/default", paper: [0.798, 0.762]}
      - {label: "Transformer, 2× depth", system: "plain-2x-L{depth}/default"}
      - {label: 2 loops, system: "loops-2-L{depth}/default", paper: [0.804, 0.774]}
      - {label: "PonderLM-2, 1 thought", system: "ponder-1-L{depth}/default", paper: [0.797, 0.752]}
      - label: LRT, 1 thought
        system: lrt-1-L{depth}/default
        against: lrt-0-L{depth}/default
        deeper: lrt-2x-L{depth}/default
        paper: [0.786, 0.745]
      - label: The same without cross-token recurrence
        system: no-cross-token-recurrence-L{depth}/default
        paper: [0.795]
      - label: The same without KV feedback
        system: no-kv-feedback-L{depth}/default
        paper: [0.790]
      - {label: "LRT, 2× depth", system: "lrt-2x-L{depth}/default", paper: [0.780, 0.741]}
      - {label: "Transformer, 3× depth", system: "plain-3x-L{depth}/default", paper: [0.789, 0.756]}
      - {label: 3 loops, system: "loops-3-L{depth}/default", paper: [0.799, 0.768]}
      - {label: "PonderLM-2, 2 thoughts", system: "ponder-2-L{depth}/default", paper: [0.789, 0.745]}
      - label: LRT, 2 thoughts
        system: lrt-2-L{depth}/default
        against: lrt-0-L{depth}/default
        deeper: lrt-3x-L{depth}/default
        paper: [0.779, 0.739]
      - {label: "LRT, 3× depth", system: "lrt-3x-L{depth}/default", paper: [0.771, 0.731]}
      - {label: 4 loops, system: "loops-4-L{depth}/default", paper: [0.795, 0.764]}
