# Which exit policy is best at an average exit of 1.5? The learning rate of each run falls to 0.
extends: settings.yaml
title: A small study of exit policies
settings:
  # With the 560 updates of `joint`, this is as long as the runs of nxm_vs_fixed.
  updates: 2230
  warmup: 223
  frozen: --criterion exit_oracle_loss --exit-freeze-model
  updates@frozen: 150
  warmup@frozen: 15
  rate@frozen: 0.01
  updates@joint: 560
  warmup@joint: 56
  rate@joint: 0.001
  updates@joint-long: 1120
  warmup@joint-long: 112
  rate@joint-long: 0.002
  loss@joint: --exit-weights n^-2
  loss@joint-long: --exit-weights n^-3 --exit-alpha 0.3
  # Without a threshold, λ and σ set the average exit. They were chosen on the validation set.
  sequence@correctness: --exit-lambda 0.1
  sequence@likelihood: --exit-lambda 1.6
  multinomial@correctness: --exit-lambda 0.01 --exit-sigma 200
  multinomial@likelihood: --exit-lambda 0.12 --exit-sigma 1
  geometric@correctness: --exit-lambda 0.1
  geometric@likelihood: --exit-lambda 0.3
  # A little under 1.5, as other text takes other exits. No threshold takes the selector that low.
  goal: --max-average-exit 1.45
  selector_goal: --max-average-exit 3
  average: 1
scales:
  # A model that has learned nothing may miss any other goal.
  smoke:
    {goal: --max-average-exit 6, selector_goal: --max-average-exit 6, lines: 10, average: 1,
     updates@frozen: 2, warmup@frozen: 1, updates@joint: 2, warmup@joint: 1,
     updates@joint-long: 2, warmup@joint-long: 1}
train: >-
  {model} {precision} --dropout {dropout} {smoothing} --optimizer adam --adam-betas '(0.9,0.98)'
  --lr {rate} --lr-scheduler polynomial_decay --warmup-updates {warmup} --max-update {updates}
  --total-num-update {updates} --validate-interval {updates} --log-format simple

runs:
  nxm:
    train: --criterion nxm_loss --nxm-mode sampled --nxm-exits-per-token 3 --nxm-weights *+1=3,*+2=2
    policies:
      random: &random {exit_policy: random, decoder_depth: 2}
      confidence: &confidence "{goal} --exit-policy confidence"
  selector:
    start: nxm
    grid: &full --encoder-depth 6 --decoder-depth 6
    policies: {selector: "{selector_goal} --exit-policy selector"}
  sequence-{oracle}:
    each: &frozen {stage: [frozen], oracle: [correctness, likelihood]}
    start: nxm
    train: "{frozen} --halting sequence --exit-oracle {oracle} {sequence}"
    grid: *full
    policies: &untuned {learned: {exit_policy: learned}}
  multinomial-{oracle}:
    each: *frozen
    start: nxm
    train: "{frozen} --halting multinomial --exit-oracle {oracle} {multinomial}"
    grid: *full
    policies: *untuned
  geometric-{oracle}:
    each: *frozen
    start: nxm
    train: "{frozen} --halting geometric --exit-oracle {oracle} {geometric}"
    grid: *full
    policies: {learned: &learned "{goal} --exit-policy learned"}
  "{run}":
    each: {run: [joint, joint-long]}
    start: nxm
    train: >-
      --criterion exit_oracle_loss --halting geometric --exit-oracle likelihood --exit-lambda 0.3 {loss}
    grid: --encoder-depth 6
    policies: {random: *random, confidence: *confidence, learned: *learned}

oracles:
  best: {each: {n: &depths [1, 2, 3, 4, 5, 6], m: *depths}, run: nxm, cell: "{n}+{m}"}

tables:
  - title: The baseline is the same model at 6+6
    show: [bleu, exit, flops, seconds]
    rows:
      - label: N×M, {system}
        each: {system: "6+6,6+2,6+1,random,confidence"}
        system: nxm/{system}
        against: &deep nxm/6+6
      - {label: "N×M, oracle for each sentence", system: best/oracle, against: *deep}
      - {label: "N×M, selector", system: selector/selector, against: *deep}
      - label: Frozen, {halting}, {oracle}
        each: {halting: [sequence, multinomial, geometric], oracle: [correctness, likelihood]}
        system: "{halting}-{oracle}/learned"
        against: *deep
      - label: "{run}, {system}"
        each: {run: [joint, joint-long], system: "6+6,6+2,6+1,random,confidence,learned"}
        system: "{run}/{system}"
        against: "{run}/6+6"
