name: pair-objective-by-sharing
description: Are ALBERT's two ideas, SOP and sharing, independent of each other?
method: grid
metric: {name: probe/own/swapped, goal: maximize}
parameters:
  design: {value: factorial}
  input.format: {value: segment-pair}
  objective.pair: {values: [nsp, sop]}
  model.sharing: {values: [none, all]}
  seed: {values: [0, 1, 2]}
program: study
command: ["${env}", "${program}", train, --sweep, pair-objective-by-sharing, --parameters, "${args_json}"]
