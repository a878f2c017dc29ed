# Data: `depthplug prepare --only-source`, with a test set. The sizes are ours: RoBERTa base, deeper.
extends: settings.yaml
title: Latent depth (Li et al. 2020), masked language model
task: depth_masked_language_modeling
settings:
  layers: 48
  target: 24
  sizes: --checkpoint-activations
  samples: --sample-break-mode complete --tokens-per-sample 512
  batch: 131072
  updates: 100000
  rate: 0.0005
  dropout: 0.1
  smoothing: ""  # fairseq's criterion has none
scales:
  small:
    sizes: --encoder-embed-dim 128 --encoder-ffn-embed-dim 512 --encoder-attention-heads 4
    samples: --sample-break-mode eos --tokens-per-sample 128 --lr-scheduler cosine --attention-dropout 0
    updates: 600
    warmup: 100
    rate: 0.002
    dropout: 0
    save_every: 600
    average: 1
    lines: 0
  smoke:
    sizes: --encoder-embed-dim 16 --encoder-ffn-embed-dim 16 --encoder-attention-heads 1
    samples: --sample-break-mode complete --tokens-per-sample 128

runs:
  static-{n}:
    each: {n: "{target},{layers}"}
    train: --arch depth_masked_lm {sizes} {samples} --encoder-layers {n} --criterion masked_lm
  layerdrop:
    train: >-
      --arch depth_masked_lm {sizes} {samples} --encoder-layers {layers} --criterion masked_lm
      --encoder-layerdrop {layerdrop}
  latent:
    train: >-
      --arch depth_masked_lm {sizes} {samples} --encoder-layers {layers} --latent-layers encoder
      --criterion latent_depth_loss --gate-encoder-target {target} --gate-prior {prior}
      --gate-temperature {temperature} --gate-soft-updates {soft} --gate-anneal-updates {anneal}
      --gate-kl-weight {kl_weight} --gate-depth-weight {depth_weight} --gate-speed {gate_speed}

tables:
  - title: Perplexity of the masked tokens
    show: [perplexity, exit]
    rows:
      - {label: "Static, {n} layers", each: {n: "{target},{layers}"}, system: "static-{n}/default"}
      - {label: "LayerDrop, {layers} layers", system: layerdrop/default}
      - {label: "Latent, selected layers", system: latent/default}
