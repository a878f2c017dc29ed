# The runs of the translation recipes: a latent decoder, and its baselines.
extends: settings.yaml
bleu: sacrebleu
settings:
  encoder_layers: 12
  beam: 5
  lenpen: 1
scales:
  small: {encoder_layers: 3}
  smoke: {encoder_layers: 1}
decode: --beam {beam} --lenpen {lenpen} {search} --encoder-depth {encoder_layers}

runs:
  static-{n}:
    each: {n: "{target},{layers}"}
    train: >-
      {model} --encoder-layers {encoder_layers} --decoder-layers {n}
      --criterion label_smoothed_cross_entropy
    grid: --decoder-depth {n}
  layerdrop:
    train: >-
      {model} --encoder-layers {encoder_layers} --decoder-layers {layers}
      --criterion label_smoothed_cross_entropy --decoder-layerdrop {layerdrop}
    grid: --decoder-depth {layers}
  latent:
    train: >-
      {model} --encoder-layers {encoder_layers} --decoder-layers {layers} --latent-layers decoder
      --criterion latent_depth_loss --gate-decoder-target {target} --gate-prior {prior}
      --gate-temperature {temperature} --gate-soft-updates {soft} --gate-anneal-updates {anneal}
      --gate-kl-weight {kl_weight} --gate-depth-weight {depth_weight} --gate-speed {gate_speed}
    grid: --decoder-depth {target}
