name: contrastive
description: What does an in-batch contrastive loss between segments add?
method: grid
metric: {name: probe/refit/random-document, goal: maximize}
parameters:
  # The control gets the same rows, all true pairs with A and B kept apart, and only lacks the loss.
  input.format: {value: segment-pair}
  input.negatives: {value: none}
  input.segments: {value: apart}
  objective.pair: {values: [none, contrastive]}
  seed: {values: [0, 1, 2]}
program: study
command: ["${env}", "${program}", train, --sweep, contrastive, --parameters, "${args_json}"]
