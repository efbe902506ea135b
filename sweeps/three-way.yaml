name: three-way
description: Does one head learn both topic and order from next, previous and random?
method: grid
metric: {name: probe/own/swapped, goal: maximize}
parameters:
  # NSP is the control: three-way adds the swapped class to it. SOP has that class alone.
  input.format: {value: segment-pair}
  objective.pair: {values: [nsp, three-way, sop]}
  seed: {values: [0, 1, 2]}
program: study
command: ["${env}", "${program}", train, --sweep, three-way, --parameters, "${args_json}"]
