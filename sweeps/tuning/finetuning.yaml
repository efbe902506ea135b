name: finetuning
description: The rate and batch size of fine-tuning, at the demo and small scales.
method: bayes
metric: {name: validation_score, goal: maximize}
run_cap: 8
early_terminate: {type: hyperband, min_iter: 1, eta: 2}
parameters:
  finetune.learning_rate: {distribution: log_uniform_values, min: 0.0003, max: 0.015}
  finetune.batch_size: {values: [16, 32, 64]}
