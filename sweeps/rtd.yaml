name: rtd
description: Does detecting replaced tokens teach more than masked LM, on the same targets?
method: grid
metric: {name: probe/refit/random-document, goal: maximize}
parameters:
  # The arms see the same tokens. The plan gives each one's FLOPs.
  input.format: {value: full-sentences}
  objective.token: {values: [mlm, rtd]}
  seed: {values: [0, 1, 2]}
program: study
command: ["${env}", "${program}", train, --sweep, rtd, --parameters, "${args_json}"]
