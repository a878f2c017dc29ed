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
    --adam-eps 1e-6 --warmup-init-lr 1e-7 --sampling-method uniform
  # In the example, the 4,096 tokens hold for each pair, and all pairs have equally many sentences.
  batch_for_each_pair: 1
  # Ours, as the example gives none.
  updates: 200000
scales:
  small: {batch_for_each_pair: 0}
  smoke: {batch_for_each_pair: 0}
