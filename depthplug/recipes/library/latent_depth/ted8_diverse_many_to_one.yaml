# Data: the folder `diverse` of data_prep/ted.sh. The settings are those for the related languages.
extends: ted8_related_one_to_many.yaml
title: Latent depth (Li et al. 2020), TED8 diverse, many to one
settings:
  pairs: bg-en,bs-en,el-en,fr-en,hi-en,ko-en,mk-en,mr-en
