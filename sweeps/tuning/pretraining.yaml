name: pretraining
description: The rates and warm-up of pretraining, at the demo and small scales.
method: bayes
metric: {name: validation_token_loss, goal: minimize}
run_cap: 12
early_terminate: {type: hyperband, min_iter: 2, eta: 2}
parameters:
  train.learning_rate: {distribution: log_uniform_values, min: 0.0005, max: 0.03}
  train.muon_learning_rate: {distribution: log_uniform_values, min: 0.002, max: 0.06}
  train.warmup: {distribution: log_uniform_values, min: 0.01, max: 0.3}
