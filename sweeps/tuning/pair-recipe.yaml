name: pair-recipe
description: Which depth, head, batch and row length learn an arm's own pair task within its token budget?
method: bayes
metric: {name: validation_pair_accuracy, goal: maximize}
run_cap: 24
# No early_terminate: a pair task may sit at chance for most of a run, and then be learned.
parameters:
  model.layers: {values: [2, 3, 4, 6]}
  model.pair_head: {values: [segments, cls]}
  objective.pair_weight: {distribution: log_uniform_values, min: 0.5, max: 10}
  train.tokens_per_step: {values: [1500, 3000, 6000, 12000]}
  input.max_length: {values: [64, 96, 128, 256]}
