# Data: the folder `related` of data_prep/ted.sh.
extends: multilingual.yaml
title: Latent depth (Li et al. 2020), TED8 related, one to many
settings:
  pairs: en-az,en-be,en-cs,en-gl,en-pt,en-ru,en-sk,en-tr
  layers: 24
  target: 12
  model: >-
    --arch depth_transformer --residual pre --encoder-ffn-embed-dim 1024 --encoder-attention-heads 4
    --decoder-attention-heads 4 --share-decoder-input-output-embed --attention-dropout 0.3
    --adam-eps 1e-6 --warmup-init-lr 1e-7
  # Ours, as the example gives none.
  updates: 200000
