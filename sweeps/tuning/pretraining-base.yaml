name: pretraining-base
description: The rate and second beta of pretraining, at the base scale.
method: bayes
metric: {name: validation_token_loss, goal: minimize}
run_cap: 8
early_terminate: {type: hyperband, min_iter: 1, eta: 2}
parameters:
  train.learning_rate: {distribution: log_uniform_values, min: 0.00003, max: 0.001}
  train.beta2: {values: [0.98, 0.999]}
