name: clm-then-mlm
description: Does a causal first quarter help masked LM?
method: grid
metric: {name: test/token_loss, goal: minimize}
parameters:
  input.format: {value: full-sentences}
  objective.token: {values: [mlm, clm-then-mlm]}
  seed: {values: [0, 1, 2]}
program: study
command: ["${env}", "${program}", train, --sweep, clm-then-mlm, --parameters, "${args_json}"]
