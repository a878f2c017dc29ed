# The paper's main suite, whose widths fix the size with the embeddings of 50,280 types.
# docs/how-to/residual-designs.md says what we do not know of it.
extends: language_model.yaml
title: DepthBench (Wang et al. 2026), 400M
settings:
  designs: pre,sandwich,lns,deepnorm,keel,hc,mhc,attnres,block-attnres,moda
  width@16: 1216
  width@20: 1120
  width@24: 1024
  width@28: 960
  width@32: 896
  width@42: 800
  width@70: 640

tables:
  - title: Validation loss by layers; the paper's are as its authors read them from Figure 2
    columns: {depth: "16,20,24,28,32,42,70"}
    show: [loss, parameters]
    rows:
      - label: "{design}"
        each: {design: "pre,sandwich,lns,deepnorm,keel,hc,mhc,attnres,block-attnres,moda"}
        system: "{design}-{depth}/default"
        paper: [
          2.759, 2.759, 2.765, 2.774, 2.782, ~, ~,
          2.765, 2.754, 2.757, 2.757, 2.766, ~, ~,
          2.749, 2.737, 2.740, 2.740, 2.739, ~, ~,
          2.790, 2.779, 2.796, 2.792, 2.798, ~, ~,
          2.781, 2.768, 2.767, 2.771, 2.775, ~, ~,
          2.729, 2.716, 2.702, 2.714, 2.700, 2.691, 2.682,
          2.720, 2.720, 2.710, 2.727, 2.721, ~, ~,
          2.751, 2.728, 2.726, 2.722, 2.718, 2.708, 2.702,
          2.734, 2.716, 2.719, 2.726, 2.730, ~, ~,
          2.753, 2.746, 2.764, 2.761, 2.780, ~, ~,
        ]
