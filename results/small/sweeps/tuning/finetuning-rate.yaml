description: The rate of fine-tuning.
method: grid
metric: {name: validation_score, goal: maximize}
parameters:
  finetune.learning_rate: {values: [0.0005, 0.0015, 0.004]}
