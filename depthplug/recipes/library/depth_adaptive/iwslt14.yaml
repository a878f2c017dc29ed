# The Depth-Adaptive Transformer on IWSLT14. Data: data_prep/iwslt14.sh.
extends: runs.yaml
title: Depth-Adaptive Transformer (Elbayad et al. 2020), IWSLT14 de→en
settings:
  model: --arch depth_transformer_iwslt_de_en
  exits: --exit-untied
  dropout: 0.3
  batch: 8192  # the paper's 8k, which is of its 2 GPUs together
  beam: 5
  rate: 0.0005  # ours
scales:
  # The tiny preset needs one dictionary for both languages, and this corpus has two.
  small:
    model: >-
      --arch depth_transformer_iwslt_de_en --residual pre --share-decoder-input-output-embed
      --encoder-embed-dim 128 --decoder-embed-dim 128
      --encoder-ffn-embed-dim 512 --decoder-ffn-embed-dim 512
    # The whole validation set would take a fifth of the time.
    precision: --autocast auto --num-workers 0 --max-valid-steps 20
  smoke:
    model: >-
      --arch depth_transformer_iwslt_de_en --encoder-embed-dim 32 --decoder-embed-dim 16
      --encoder-ffn-embed-dim 16 --decoder-ffn-embed-dim 16

tables:
  - title: Fixed exits; the baseline is a model for each depth
    columns: {m: [1, 2, 3, 4, 5, 6]}
    rows:
      - {label: Baseline, system: "baseline-{m}/6+{m}", paper: [33.7, 34.6, 34.6, 34.6, 34.6, 34.8]}
      - label: Aligned, ω = 1
        system: aligned/6+{m}
        against: &baseline baseline-{m}/6+{m}
        paper: [33.2, 34.4, 34.8, 34.9, 35.0, 34.9]
      # The paper has only validation scores for these.
      - label: Mixed, P = {paths}
        each: &paths {paths: [1, 3, 6]}
        system: mixed-{paths}/6+{m}
        against: *baseline
      - label: ω = n^{power}
        each: &powers {power: [1, 0.5, -0.5, -1]}
        system: weights-{power}/6+{m}
        against: *baseline
        paper: [31.4, 33.8, 34.7, 34.8, 34.8, 34.9,
                32.5, 34.1, 34.8, 34.9, 35.0, 35.1,
                33.7, 34.3, 34.6, 34.8, 34.8, 34.9,
                33.8, 34.3, 34.5, 34.6, 34.7, 34.7]
      - label: γ = {gamma}
        each: &gammas {gamma: [0.3, 0.5, 0.7, 0.9, 1.1]}
        system: scaled-{gamma}/6+{m}
        against: *baseline
        paper: [32.8, 33.9, 34.3, 34.6, 34.8, 35.0,
                33.8, 34.2, 34.6, 34.5, 34.7, 34.7,
                33.7, 34.2, 34.3, 34.3, 34.3, 34.3,
                34.0, 34.2, 34.3, 34.4, 34.4, 34.4,
                34.0, 34.3, 34.3, 34.3, 34.3, 34.2]
  - title: A random exit for each token
    rows:
      - {label: "Aligned, ω = 1", system: aligned/random, paper: 34.4}
      - {label: "Mixed, P = {paths}", each: *paths, system: "mixed-{paths}/random"}
      - label: ω = n^{power}
        each: *powers
        system: weights-{power}/random
        paper: [34.2, 34.4, 34.6, 34.2]
      - label: γ = {gamma}
        each: *gammas
        system: scaled-{gamma}/random
        paper: [34.2, 34.5, 34.0, 34.1, 34.2]
  - title: Adaptive exits (the paper's 34.73 is at an average exit of 1.42)
    show: [bleu, exit, seconds]
    rows:
      - {label: "Baseline, 6 layers", system: &deep baseline-6/6+6, paper: 34.8}
      - {label: Confidence, system: aligned/confidence, against: *deep}
      - label: "{halting}, {oracle}, λ = {lambda}"
        each:
          halting: [geometric, multinomial, sequence]
          oracle: [correctness, likelihood]
          lambda: [0.01, 0.1, 1]
        system: "{halting}-{oracle}-{lambda}/learned"
        against: *deep
        paper: [~, 34.73]
