# What all recipes share: the optimiser, and the scales for a CPU.
# docs/reference/recipe-files.md has the format.
settings:
  gpu_tokens: 4608
  precision: --fp16
  dropout: 0.1
  smoothing: --label-smoothing 0.1
  clip: 0
  save_every: 1000
  average: 0
  lines: 0
  search: --batch-size 64
scales:
  # A tiny model that learns something, in some minutes a run.
  small:
    model: --arch depth_transformer_tiny
    precision: --autocast auto --num-workers 0
    dropout: 0.1
    batch: 2048
    rate: 0.003
    updates: 1500
    warmup: 300
    more_updates: 300
    more_warmup: 30
    save_every: 500
    lines: 500
    search: --max-len-a 1.5 --max-len-b 10
  # Every command at work, in some seconds a run. Its scores mean nothing.
  smoke:
    model: --arch depth_transformer_tiny --encoder-embed-dim 16 --encoder-ffn-embed-dim 16
    precision: --num-workers 0 --max-valid-steps 1
    batch: 512
    updates: 2
    warmup: 1
    more_updates: 2
    more_warmup: 1
    save_every: 1
    average: 2
    lines: 4
    search: --max-len-b 2 --beam 1
train: >-
  {precision} --dropout {dropout} {smoothing} --optimizer adam --adam-betas '(0.9,0.98)'
  --clip-norm {clip} --lr {rate} --lr-scheduler inverse_sqrt --warmup-updates {warmup}
  --max-update {updates} --save-interval-updates {save_every} --log-format simple
  --skip-invalid-size-inputs-valid-test
