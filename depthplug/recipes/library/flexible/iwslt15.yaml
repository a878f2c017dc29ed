# One N×M model against dedicated ones, and exits against fixed depths. Data: data_prep/iwslt15.sh.
extends: ../common.yaml
title: One model for all depths, IWSLT15 en→vi
bleu: tokenised
settings:
  # Common values for a corpus of this size, which we have not tuned.
  model: --arch depth_transformer --residual pre --share-all-embeddings
  optimizer: --optimizer adam --adam-betas (0.9,0.98) --weight-decay 0.0001
  loss: --nxm-mode sampled --nxm-passes 2
  dropout: 0.3
  batch: 8192
  rate: 0.001
  updates: 20000
  warmup: 2000
  average: 1
  lenpen: 1
  more_updates: 100
  more_warmup: 10
  tuning: --encoder-depth 6 --latency-lines 0 --precision fp32 --max-average-exit
  low: 1.5
  high: 2.5
  leaning_updates: 1600
  focused_updates: 23300
  exits_of: nxm
scales:
  # Two cores train the N×M model in an hour. The length penalty is from the validation set.
  small: &small
    model: --arch depth_transformer_tiny --mimetic-init
    optimizer: --optimizer soap --weight-decay 0.08
    precision: --autocast auto --num-workers 0 --max-valid-steps 8
    loss: --nxm-mode sampled --nxm-exits-per-token 2
    dropout: 0.05
    batch: 4096
    gpu_tokens: 4608
    rate: 0.004
    updates: 6000
    focused_updates: 7000
    warmup: 150
    more_updates: 100
    more_warmup: 10
    lenpen: 2
    lines: 0
    search: --max-len-a 2 --max-len-b 10
  # A wider model for a few hours, with most weight on the two cells that are compared.
  medium:
    <<: *small
    model: >-
      --arch depth_transformer_tiny --mimetic-init --encoder-embed-dim 192
      --encoder-ffn-embed-dim 640 --decoder-ffn-embed-dim 384
    loss: --nxm-mode sampled --nxm-exits-per-token 2 --nxm-weights *+*=0.03,6+*=0.3,6+2=3,6+6=4
    dropout: 0.12
    rate: 0.003
    updates: 14000
    focused_updates: 16300
    save_every: 1000
    exits_of: leaning
    # These weights leave the first exit weak.
    low: 2.5
    high: 3.5
  # A model that has learned nothing may miss any other goal.
  smoke: {low: 6, high: 6, leaning_updates: 2, focused_updates: 2, exits_of: leaning}
train: >-
  {model} {precision} --dropout {dropout} {smoothing} {optimizer} --clip-norm 1 --lr {rate}
  --lr-scheduler polynomial_decay --warmup-updates {warmup} --total-num-update {updates}
  --max-update {updates} --save-interval-updates {save_every} --validate-interval {updates}
  --save-interval {updates} --log-format simple --skip-invalid-size-inputs-valid-test
decode: --tokenized --beam 5 --lenpen {lenpen} {search}

runs:
  nxm:
    train: --criterion nxm_loss {loss}
    grid: --encoder-depth 6 --decoder-depth 2,6
  # The same model, trained on with most weight on two decoder layers.
  leaning:
    start: nxm
    train: >-
      --criterion nxm_loss {loss} --nxm-weights *+*=0.03,6+*=0.3,6+2=20,6+6=1 --lr 0.0006
      --max-update {leaning_updates} --total-num-update {leaning_updates}
    grid: --encoder-depth 6 --decoder-depth 2,6
  # One of those two, with a halting classifier.
  exits:
    start: "{exits_of}"
    train: >-
      --criterion exit_oracle_loss --exit-freeze-model --halting geometric --exit-oracle likelihood
      --exit-lambda 0.2 --optimizer adam --lr 0.01 --warmup-updates {more_warmup}
      --max-update {more_updates} --total-num-update {more_updates}
    grid: --encoder-depth 3,6 --other-beams 1,2
    policies:
      learned-low: --exit-policy learned {tuning} {low}
      learned-high: --exit-policy learned {tuning} {high}
      confidence: --exit-policy confidence {tuning} {low}
  # The loss of `depthplug train`, in at most 1.3 times the time of fixed-6+6.
  focused:
    train: >-
      --criterion nxm_loss {loss} --nxm-weights focused --max-update {focused_updates}
      --total-num-update {focused_updates}
    grid: --encoder-depth 3,6 --decoder-depth 1,2,3,6
  # All weight on the top cell is the ordinary loss, computed in chunks.
  fixed-6+{m}:
    each: {m: [6, 2]}
    train: --criterion nxm_loss --decoder-layers {m} --nxm-weights *+*=0,6+{m}=1
    grid: --encoder-depth 6 --decoder-depth {m}

tables:
  - title: The baseline is the model for that depth; the published figure is of Transformer base
    columns: {cell: "6+6,6+2"}
    rows:
      - {label: Fixed depth, system: &baseline "fixed-{cell}/{cell}", paper: [28.54, ~]}
      - {label: N×M, system: "nxm/{cell}", against: *baseline}
      - {label: "N×M, trained on for 6+2", system: "leaning/{cell}", against: *baseline}
      - {label: "N×M, focused weights", system: "focused/{cell}", against: *baseline}
  - title: Exits; the baseline is two decoder layers
    show: [bleu, exit, seconds]
    rows:
      - label: "{system}"
        each: {system: "6+1,6+3,6+6,learned-low,learned-high,confidence"}
        system: exits/{system}
        against: exits/6+2
