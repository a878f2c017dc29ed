# Data: the folder `related` of data_prep/ted.sh. The settings are those for the other direction.
extends: ted8_related_one_to_many.yaml
title: Latent depth (Li et al. 2020), TED8 related, many to one
settings:
  pairs: az-en,be-en,cs-en,gl-en,pt-en,ru-en,sk-en,tr-en
