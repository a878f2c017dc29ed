# Li, Stickland, Tang and Kong 2020, arXiv 2009.13102: what its experiments share. We know none of its
# figures. These settings are those of fairseq's example for it, whose loss terms differ from ours.
extends: ../common.yaml
settings:
  batch: 4096
  rate: 0.0015
  warmup: 8000
  clip: 1
  dropout: 0.3
  temperature: 5
  prior: uniform
  soft: 500
  anneal: 5000
  kl_weight: 0.1
  depth_weight: 0.1
  gate_speed: 1
  # Ours. LayerDrop then trains as many layers on average as the gates aim at.
  layerdrop: 0.5
scales:
  # Gates must settle in far fewer updates.
  small:
    layers: 12
    target: 6
    soft: 0
    anneal: 5
    temperature: 1
    prior: aggregated
    kl_weight: 0.5
    depth_weight: 0.05
    gate_speed: 500
  smoke: {layers: 2, target: 1, soft: 0, anneal: 0}
