# The table of the multilingual recipes.
extends: translation.yaml
task: depth_multilingual_translation
tables:
  - title: By pair; the baseline is the static model of the target depth
    columns: {pair: "{pairs},mean"}
    show: [bleu, exit]
    rows:
      - label: Static, {n} layers
        each: {n: "{target},{layers}"}
        system: static-{n}/default@{pair}
        against: &baseline static-{target}/default
      - {label: "LayerDrop, {layers} layers", system: "layerdrop/default@{pair}", against: *baseline}
      - {label: "Latent, selected layers", system: "latent/default@{pair}", against: *baseline}
      - label: Latent, the likeliest {target}
        system: latent/{encoder_layers}+{target}@{pair}
        against: *baseline
