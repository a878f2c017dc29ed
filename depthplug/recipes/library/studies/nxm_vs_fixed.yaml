# Does one N×M model match a model trained for each depth? All train for about 10 epochs.
extends: settings.yaml
title: A small study of one N×M model against a model for each depth
settings:
  updates: 2790
  warmup: 400

runs:
  # All weight on the top cell is the ordinary loss, computed in chunks.
  fixed-6+{m}:
    each: {n: [6], m: [6, 2, 1]}
    train: &fixed >-
      {model} --criterion nxm_loss --encoder-layers {n} --decoder-layers {m}
      --nxm-weights *+*=0,{n}+{m}=1
    grid: &cell --encoder-depth {n} --decoder-depth {m}
  fixed-3+3: {each: {n: [3], m: [3]}, train: *fixed, grid: *cell}
  fixed-1+1: {each: {n: [1], m: [1]}, train: *fixed, grid: *cell}
  "{mode}":
    each: {mode: [sampled, exact]}
    train: "{model} --criterion nxm_loss --nxm-mode {mode}"
    grid: &cells --encoder-depth 1,3,6 --decoder-depth 1,2,3,6
  two-pass:
    train: "{model} --criterion nxm_loss --nxm-mode sampled --nxm-passes 2 --nxm-exits-per-token 3"
    grid: *cells

tables:
  - title: The baseline is the model for that depth
    columns: &columns {cell: "6+6,6+2,3+3,6+1,1+1"}
    rows:
      - {label: Fixed depth, system: &baseline "fixed-{cell}/{cell}"}
      - label: "{run}"
        each: {run: [exact, sampled, two-pass]}
        system: "{run}/{cell}"
        against: *baseline
  - title: The baseline is the exact loss
    columns: *columns
    rows:
      - label: "{run}"
        each: {run: [sampled, two-pass]}
        system: "{run}/{cell}"
        against: exact/{cell}
