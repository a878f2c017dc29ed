# Huang, He, Lee and Shen 2026, arXiv 2609.21605 (version 1), at 16 layers. `--set layers=20 --set
# double=40 --set triple=60` gives the other model, whose figures the table does not hold.
# The paper's backbone is NanoChat with experts, and ours is fairseq's dense layer. We know neither
# its data nor its token budget: only the depths and the 4 passes are the paper's settings.
# Data: `depthplug prepare --only-source`.
extends: ../common.yaml
title: Trading Depth for Time (Huang et al. 2026)
task: depth_language_modeling
settings:
  layers: 16
  double: 32
  triple: 48
  model: >-
    --decoder-embed-dim 1024 --decoder-ffn-embed-dim 4096 --decoder-attention-heads 8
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
    layers: 2
    double: 4
    triple: 6
    model: >-
      --decoder-embed-dim 128 --decoder-ffn-embed-dim 512 --decoder-attention-heads 4
      --tokens-per-sample 64 --share-decoder-input-output-embed
    precision: --num-workers 0 --disable-validation
    dropout: 0
    batch: 1024
    updates: 1000
    warmup: 100
    save_every: 1000
    lines: 0
  smoke:
    layers: 1
    double: 2
    triple: 3
    model: --decoder-embed-dim 16 --decoder-ffn-embed-dim 16 --tokens-per-sample 16
    average: 1
train: >-
  --arch depth_transformer_lm {model} {precision} --dropout {dropout} --criterion refinement_loss
  --optimizer adam --adam-betas '(0.9,0.95)' --clip-norm {clip} --lr {rate} --lr-scheduler cosine
  --warmup-updates {warmup} --max-update {updates} --save-interval-updates {save_every}
  --log-format simple

runs:
  plain: {train: "--decoder-layers {layers}"}
  plain-2x: {train: "--decoder-layers {double}"}
  plain-3x: {train: "--decoder-layers {triple}"}
  "loops-{r}":
    each: {r: [2, 3, 4]}
    train: --decoder-layers {layers} --loops {r}
  "ponder-{k}":
    each: {k: [1, 2]}
    train: --decoder-layers {layers} --recurrence ponder --thought-tokens {k}
  "lrt-{k}":
    each: {k: [0, 1, 2]}
    train: --decoder-layers {layers} --recurrence lrt --thought-tokens {k}
  lrt-2x: {train: "--decoder-layers {double} --recurrence lrt"}
  lrt-3x: {train: "--decoder-layers {triple} --recurrence lrt"}
  "no-{part}":
    each: {part: [cross-token-recurrence, kv-feedback]}
    train: --decoder-layers {layers} --recurrence lrt --thought-tokens 1 --no-{part}

tables:
  - title: Bits per byte. The paper's 0.798 for the LRT is solved from its shares.
    show: [bits, blocks, parameters, share]
    rows:
      - {label: Transformer, system: plain/default}
      - {label: LRT, system: lrt-0/default, paper: 0.798}
      - {label: "Transformer, 2× depth", system: plain-2x/default}
      - {label: 2 loops, system: loops-2/default, paper: 0.804}
      - {label: "PonderLM-2, 1 thought", system: ponder-1/default, paper: 0.797}
      - label: LRT, 1 thought
        system: lrt-1/default
        against: lrt-0/default
        deeper: lrt-2x/default
        paper: 0.786
      - label: The same without cross-token recurrence
        system: no-cross-token-recurrence/default
        paper: 0.795
      - {label: The same without KV feedback, system: no-kv-feedback/default, paper: 0.790}
      - {label: "LRT, 2× depth", system: lrt-2x/default, paper: 0.780}
      - {label: "Transformer, 3× depth", system: plain-3x/default, paper: 0.789}
      - {label: 3 loops, system: loops-3/default, paper: 0.799}
      - {label: "PonderLM-2, 2 thoughts", system: ponder-2/default, paper: 0.789}
      - label: LRT, 2 thoughts
        system: lrt-2/default
        against: lrt-0/default
        deeper: lrt-3x/default
        paper: 0.779
      - {label: "LRT, 3× depth", system: lrt-3x/default, paper: 0.771}
      - {label: 4 loops, system: loops-4/default, paper: 0.795}
