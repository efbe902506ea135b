description: Where pairs are cut. The first trial is the centre of the other five searches.
method: grid
metric: {name: validation_pair_accuracy, goal: maximize}
parameters:
  input.paragraphs: {values: [between, ignored, within]}
  input.max_length: {value: 128}
  model.pair_head: {value: segments}
  objective.pair_weight: {value: 1}
  train.tokens_per_step: {value: 6000}
  model.layers: {value: 4}
