# Which residual design translates best, and what do its layers do? For scale `small`.
extends: ../residuals/translation.yaml
title: A small study of the residual designs
settings:
  probed_lines: 200
scales:
  # These four did better at twice the rate, in the trials of residual_rates.
  small: {rate@keel: 0.005, rate@hc: 0.005, rate@mhc: 0.005, rate@block-attnres: 0.005}

runs:
  "{design}-{depth}": {probe: --probes causal permutation}
