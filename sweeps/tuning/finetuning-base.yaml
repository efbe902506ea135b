name: finetuning-base
description: The rate and batch size of fine-tuning, at the base scale.
method: bayes
metric: {name: validation_score, goal: maximize}
run_cap: 8
early_terminate: {type: hyperband, min_iter: 5, eta: 2}
parameters:
  finetune.learning_rate: {distribution: log_uniform_values, min: 0.000005, max: 0.0001}
  finetune.batch_size: {values: [16, 32, 48, 128]}
