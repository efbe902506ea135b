description: Weight of the pair loss.
method: grid
metric: {name: validation_pair_accuracy, goal: maximize}
parameters:
  input.paragraphs: {value: between}
  input.max_length: {value: 128}
  model.pair_head: {value: segments}
  objective.pair_weight: {values: [0.3, 3]}
  train.tokens_per_step: {value: 6000}
  model.layers: {value: 4}
