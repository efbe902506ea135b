name: token-objective
description: On one encoder and the same targets, does permutation LM beat masked LM?
method: grid
metric: {name: test/token_loss, goal: minimize}
parameters:
  input.format: {value: segment-pair}
  objective.pair: {value: none}
  objective.token: {values: [mlm, plm]}
  seed: {values: [0, 1, 2]}
program: study
command: ["${env}", "${program}", train, --sweep, token-objective, --parameters, "${args_json}"]
