extends: multi30k_one_to_many.yaml
title: Latent depth on Multi30k, many to one
settings:
  pairs: cs-en,de-en,fr-en
