# The Depth-Adaptive Transformer on WMT14. Data: data_prep/wmt14_en_fr.sh.
extends: runs.yaml
title: Depth-Adaptive Transformer (Elbayad et al. 2020), WMT14 en→fr
settings:
  model: --arch depth_transformer_big --share-all-embeddings
  exits: ""
  batch: 460000  # of the paper's 128 GPUs together
  average: 10
  beam: 4
  rate: 0.0007  # ours, as is the dropout of 0.1

tables:
  - title: Fixed exits; the baseline is a model for each depth (the paper's best aligned exit has 43.6)
    columns: {m: [1, 2, 3, 4, 5, 6]}
    rows:
      - {label: Baseline, system: &baseline "baseline-{m}/6+{m}", paper: [~, ~, ~, ~, ~, 43.4]}
      - {label: "Aligned, ω = 1", system: "aligned/6+{m}", against: *baseline}
      - label: Mixed, P = {paths}
        each: {paths: [1, 3, 6]}
        system: mixed-{paths}/6+{m}
        against: *baseline
      - label: ω = n^{power}
        each: {power: [1, 0.5, -0.5, -1]}
        system: weights-{power}/6+{m}
        against: *baseline
      - label: γ = {gamma}
        each: {gamma: [0.3, 0.5, 0.7, 0.9, 1.1]}
        system: scaled-{gamma}/6+{m}
        against: *baseline
  - title: >-
      Adaptive exits (the paper's geometric-like classifier with the likelihood oracle has 43.4 at
      an average exit of 2.40, and 43.6 at 3.25; confidence matches its baseline at 2.5)
    show: [bleu, exit, seconds]
    rows:
      - {label: "Baseline, 6 layers", system: &deep baseline-6/6+6, paper: 43.4}
      - {label: Random, system: aligned/random, against: *deep}
      - {label: Confidence, system: aligned/confidence, against: *deep}
      - label: "{halting}, {oracle}, λ = {lambda}"
        each:
          halting: [geometric, multinomial, sequence]
          oracle: [correctness, likelihood]
          lambda: [0.01, 0.1, 1]
        system: "{halting}-{oracle}-{lambda}/learned"
        against: *deep
