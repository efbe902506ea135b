name: pair-objective-by-size
description: Does SOP's lead over NSP on order hold as the encoder grows?
method: grid
metric: {name: probe/own/swapped, goal: maximize}
parameters:
  design: {value: factorial}
  input.format: {value: segment-pair}
  objective.pair: {values: [nsp, sop]}
  model.size: {values: [xs, s]}
  seed: {values: [0, 1, 2]}
program: study
command: ["${env}", "${program}", train, --sweep, pair-objective-by-size, --parameters, "${args_json}"]
