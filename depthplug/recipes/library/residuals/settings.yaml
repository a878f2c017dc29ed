# Wang et al. 2026 (DepthBench), arXiv 2609.32534: what our sweeps of residual designs share.
extends: ../common.yaml
settings:
  designs: pre,post,sandwich,lns,deepnorm,keel,hc,mhc,attnres,block-attnres,moda
  clip: 1
  decay: 0.1
  # The paper's rate falls to a tenth.
  last_rate: 0.0002
  average: 1
scales:
  small: {heads: 4}
  smoke: {heads: 1, depths: "1,2", size: 6000, designs: "pre,hc", average: 1}
train: >-
  {precision} --dropout {dropout} {smoothing} --optimizer adam --adam-betas '(0.9,0.95)'
  --weight-decay {decay} --clip-norm {clip} --lr {rate} --lr-scheduler cosine --min-lr {last_rate}
  --warmup-updates {warmup} --max-update {updates} --save-interval-updates {save_every}
  --log-format simple --skip-invalid-size-inputs-valid-test --residual {design}
  --decoder-layers {depth} --decoder-embed-dim {width} --decoder-attention-heads {heads}
