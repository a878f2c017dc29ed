# Does a decoder of 100 layers train? Each design is probed after its first and its last update.
extends: settings.yaml
title: A small study of narrow decoders with 100 layers
test: false
settings:
  model: >-
    --arch depth_transformer_tiny --encoder-embed-dim 32 --encoder-ffn-embed-dim 64
    --encoder-attention-heads 2 --decoder-attention-heads 2
  precision: --num-workers 0 --max-tokens-valid 4096 --log-interval 10
  layers: 100
  target: 50
  batch: 768
  rate: 0.005
  updates: 200
  updates@first: 1
  warmup: 50
  dropout: 0
  clip: 1
  average: 1
  probed_lines: 100
scales:
  smoke: {layers: 2, target: 1, average: 1}

runs:
  "{design}-{stage}":
    each: {design: [pre, post], stage: &stages [first, last]}
    train: >-
      {model} --encoder-layers 2 --decoder-layers {layers} --residual {design}
      --criterion label_smoothed_cross_entropy
    probe: --probes gradients
  latent-{stage}:
    each: {stage: *stages}
    train: >-
      {model} --encoder-layers 2 --decoder-layers {layers} --latent-layers decoder
      --criterion latent_depth_loss --gate-decoder-target {target} --gate-soft-updates 30
      --gate-anneal-updates 30 --gate-speed 20 --gate-temperature 1 --gate-kl-weight 0.005
      --gate-depth-weight 0.02
    probe: --probes gradients

tables:
  - title: After the first and the last update
    columns: {stage: *stages}
    show: [loss]
    rows:
      - {label: "{design}", each: {design: [latent, pre, post]}, system: "{design}-{stage}/default"}
