# The runs of Elbayad et al. 2020, arXiv 1910.10073, which both of its corpora share.
extends: ../common.yaml
bleu: tokenised
settings:
  updates: 50000
  clip: 3
  # Ours, as the paper gives none. Its second stage trains until it converges.
  warmup: 4000
  more_updates: 20000
  more_warmup: 1000
  more_rate: 0.0002
  sigma: 0
  tuned: confidence
scales:
  small: {more_rate: 0.001, exits: ""}
  smoke: {tuned: "confidence,fixed"}  # A model that has learned nothing may miss the goal.
decode: --beam {beam} {search}

runs:
  baseline-{m}:
    each: {m: [1, 2, 3, 4, 5, 6]}
    train: "{model} --criterion label_smoothed_cross_entropy --decoder-layers {m}"
    grid: --encoder-depth 6 --decoder-depth {m}
  aligned:
    train: "{model} {exits} --criterion exit_oracle_loss"
    grid: --encoder-depth 6
    policies:
      random: &random {exit_policy: random}
      confidence: --exit-policy {tuned} --encoder-depth 6 --max-average-exit 2.5
  mixed-{paths}:
    each: {paths: [1, 3, 6]}
    train: "{model} {exits} --criterion exit_oracle_loss --exit-mode mixed --exit-paths {paths}"
    grid: --encoder-depth 6
    policies: {random: *random}
  weights-{power}:
    each: {power: [1, 0.5, -0.5, -1]}
    train: "{model} {exits} --criterion exit_oracle_loss --exit-weights n^{power}"
    grid: --encoder-depth 6
    policies: {random: *random}
  scaled-{gamma}:
    each: {gamma: [0.3, 0.5, 0.7, 0.9, 1.1]}
    train: "{model} {exits} --criterion exit_oracle_loss --exit-gradient-scale {gamma}"
    grid: --encoder-depth 6
    policies: {random: *random}
  "{halting}-{oracle}-{lambda}":
    each:
      halting: [sequence, multinomial, geometric]
      oracle: [correctness, likelihood]
      lambda: [0.01, 0.1, 1]
    start: aligned
    train: >-
      {model} --criterion exit_oracle_loss --halting {halting} --exit-oracle {oracle}
      --exit-lambda {lambda} --exit-sigma {sigma}
      --max-update {more_updates} --warmup-updates {more_warmup} --lr {more_rate}
    grid: --encoder-depth 6 --decoder-depth 6
    policies: {learned: {exit_policy: learned}}
