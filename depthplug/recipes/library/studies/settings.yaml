# What the studies share: tiny models for a CPU, on the data of data_prep/multi30k.sh.
extends: ../common.yaml
bleu: sacrebleu
settings:
  model: --arch depth_transformer_tiny
  precision: --autocast auto --num-workers 0
  batch: 2048
  rate: 0.003
  save_every: 100000
decode: "{search}"
