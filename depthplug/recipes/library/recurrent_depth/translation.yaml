# Not an experiment of the paper: one LRT that translates with 0 to 2 thoughts, beside a plain model
# with the same layers. Data: any pair with one vocabulary, such as from data_prep/multi30k.sh.
extends: ../common.yaml
title: Thought tokens, translation
bleu: sacrebleu
settings:
  model: --arch depth_transformer --residual pre --share-all-embeddings
  encoder: 6
  decoder: 3
  passes: 4
  batch: 32768
  rate: 0.001
  updates: 100000
  warmup: 4000
  clip: 1
  average: 1
scales:
  small:
    precision: --autocast auto --num-workers 0 --disable-validation
    decoder: 2
    batch: 1024
    save_every: 1500
    lines: 0
  smoke: {encoder: 1, decoder: 1, average: 1}
decode: "{search}"

runs:
  plain:
    train: >-
      {model} --encoder-layers {encoder} --decoder-layers {decoder} --criterion refinement_loss
    grid: --encoder-depth {encoder} --decoder-depth {decoder}
  lrt:
    train: >-
      {model} --encoder-layers {encoder} --decoder-layers {decoder} --criterion refinement_loss
      --recurrence lrt --thought-tokens 2 --sample-thought-tokens --refinement-passes {passes}
    grid: --encoder-depth {encoder}

tables:
  - title: One model at each number of thoughts
    show: [bleu, seconds]
    rows:
      - {label: Plain, system: plain/default}
      - label: LRT, k = {k}
        each: {k: [0, 1, 2]}
        system: lrt/{encoder}+{decoder}t{k}
        against: plain/default
