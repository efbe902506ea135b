name: pair-shape
description: Which pairs, of what length and under which head, can an arm learn within its token budget?
method: grid
metric: {name: validation_pair_accuracy, goal: maximize}
# No early_terminate: a pair task may sit at chance for most of a run, and then be learned.
parameters:
  input.paragraphs: {values: [ignored, within, between]}
  input.max_length: {values: [64, 128, 256]}
  model.pair_head: {values: [segments, cls]}
