# Data: data_prep/wmt16_en_de.sh. The paper's claim is for deep stacks; the sizes here are ours.
extends: translation.yaml
title: Latent depth (Li et al. 2020), WMT16 en→de with a deep decoder
bleu: tokenised
settings:
  layers: 100
  target: 50
  model: --arch depth_transformer --residual pre --share-all-embeddings --checkpoint-activations
  batch: 32768
  updates: 100000
  rate: 0.001
  dropout: 0.1
  average: 5
  beam: 4
  lenpen: 0.6

tables:
  - title: The baseline is the static model of the target depth
    show: [bleu, exit, seconds]
    rows:
      - label: Static, {n} layers
        each: {n: "{target},{layers}"}
        system: static-{n}/default
        against: &baseline static-{target}/default
      - {label: "LayerDrop, {layers} layers", system: layerdrop/default, against: *baseline}
      - {label: "Latent, selected layers", system: latent/default, against: *baseline}
      - label: Latent, the likeliest {target}
        system: latent/{encoder_layers}+{target}
        against: *baseline
