name: negatives
description: Which cue does each kind of negative reward, and does it carry over to the others?
method: grid
metric: {name: probe/own/swapped, goal: maximize}
parameters:
  input.format: {value: segment-pair}
  objective.pair: {value: nsp}
  # Every arm draws from the boundaries that the same-document arm can use.
  input.boundaries: {value: distant}
  input.negatives: {values: [random-document, similar-document, same-document, swapped]}
  seed: {values: [0, 1, 2]}
program: study
command: ["${env}", "${program}", train, --sweep, negatives, --parameters, "${args_json}"]
