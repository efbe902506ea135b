description: Row length.
method: grid
metric: {name: validation_pair_accuracy, goal: maximize}
parameters:
  input.paragraphs: {value: between}
  input.max_length: {values: [64, 256]}
  model.pair_head: {value: segments}
  objective.pair_weight: {value: 1}
  train.tokens_per_step: {value: 6000}
  model.layers: {value: 4}
