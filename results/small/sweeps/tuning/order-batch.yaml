description: Tokens in a step.
method: grid
metric: {name: validation_pair_accuracy, goal: maximize}
parameters:
  input.paragraphs: {value: between}
  input.max_length: {value: 128}
  model.pair_head: {value: segments}
  objective.pair_weight: {value: 1}
  train.tokens_per_step: {values: [3000, 12000]}
  model.layers: {value: 4}
