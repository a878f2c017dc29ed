# Not an experiment of the paper: one that a CPU can run, at scale `small`.
# Data: Multi30k, from `depthplug prepare --lang-pairs en-cs,en-de,en-fr`.
extends: multilingual.yaml
title: Latent depth on Multi30k, one to many
settings:
  pairs: en-cs,en-de,en-fr
  layers: 12
  target: 6
  encoder_layers: 3
  model: --arch depth_transformer_tiny
  updates: 20000
  warmup: 1000
scales:
  # About one epoch, so it needs no dropout.
  small:
    model: --arch depth_transformer_tiny --lr-scheduler cosine --max-tokens-valid 4096
    batch: 1024
    updates: 1400
    warmup: 200
    dropout: 0
    save_every: 700
    average: 1
    lines: 0
