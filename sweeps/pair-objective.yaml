name: pair-objective
description: Do the negatives decide which cue the encoder learns?
method: grid
metric: {name: probe/own/swapped, goal: maximize}
parameters:
  input.format: {value: segment-pair}
  objective.pair: {values: [nsp, none, sop]}
  seed: {values: [0, 1, 2]}
program: study
command: ["${env}", "${program}", train, --sweep, pair-objective, --parameters, "${args_json}"]
