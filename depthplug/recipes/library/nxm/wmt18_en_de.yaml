# Dabre and Fujita 2019, arXiv 1908.10118. Data: data_prep/wmt18_en_de.sh.
# The paper's figures and settings here are from a review of it and a reader's notes.
extends: ../common.yaml
title: N×M multi-layer softmaxing (Dabre and Fujita 2019), WMT18 en→de
bleu: sacrebleu
settings:
  updates: 300000
  # Not confirmed: tensor2tensor's Transformer base, and the decoding.
  model: --arch depth_transformer --residual pre --share-all-embeddings
  average: 10
  beam: 4
  lenpen: 0.6
  # Ours, as the paper gives none. Its N×M model had the baselines' batch, in halves on two GPUs.
  batch: 4096
  gpu_tokens: 2304
  rate: 0.0007
  warmup: 8000
  mode: exact
decode: --beam {beam} --lenpen {lenpen} {search}

runs:
  nxm:
    train: "{model} --criterion nxm_loss --nxm-mode {mode}"
  baseline-{n}+{m}:
    each: &cells {n: &depths [1, 2, 3, 4, 5, 6], m: *depths}
    train: >-
      {model} --criterion label_smoothed_cross_entropy --encoder-layers {n} --decoder-layers {m}
    grid: --encoder-depth {n} --decoder-depth {m}

oracles:
  one-model: {each: *cells, run: nxm, cell: "{n}+{m}"}
  baselines: {each: *cells, run: "baseline-{n}+{m}", cell: "{n}+{m}"}

tables:
  - title: One N×M model, with n encoder and m decoder layers
    columns: {m: *depths}
    show: [bleu, seconds]
    rows:
      - label: n = {n}
        each: {n: *depths}
        system: nxm/{n}+{m}
        against: baseline-{n}+{m}/{n}+{m}
        paper: [24.24, ~, ~, ~, ~, ~,
                ~, ~, ~, ~, ~, ~,
                ~, ~, ~, ~, ~, ~,
                ~, ~, 34.48, ~, ~, ~,
                ~, ~, ~, ~, ~, ~,
                ~, 33.61, ~, ~, ~, 34.87]
  - title: A baseline model for each cell
    columns: {m: *depths}
    show: [bleu, seconds]
    rows:
      - {label: n = 1, system: "baseline-1+{m}/1+{m}", paper: [27.07]}
      - {label: "n = {n}", each: {n: [2, 3, 4, 5]}, system: "baseline-{n}+{m}/{n}+{m}"}
      - {label: n = 6, system: "baseline-6+{m}/6+{m}", paper: [~, ~, ~, ~, ~, 34.87]}
  - title: Each sentence at the cell with its best chrF
    rows:
      - {label: One N×M model, system: one-model/oracle, against: nxm/6+6}
      - {label: 36 baselines, system: baselines/oracle, against: baseline-6+6/6+6}
  - title: The oracle's cells in the N×M model (the paper has 28.8% at 1+1)
    columns: {m: *depths}
    show: [picked]
    rows: [{label: "n = {n}", each: {n: *depths}, system: "one-model/{n}+{m}"}]
  - title: The oracle's cells among the baselines
    columns: {m: *depths}
    show: [picked]
    rows: [{label: "n = {n}", each: {n: *depths}, system: "baselines/{n}+{m}"}]
