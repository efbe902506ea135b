name: permutation-with-nsp
description: Does permutation LM gain from NSP?
method: grid
metric: {name: test/token_loss, goal: minimize}
parameters:
  input.format: {value: segment-pair}
  objective.token: {value: plm}
  objective.pair: {values: [none, nsp]}
  seed: {values: [0, 1, 2]}
program: study
command: ["${env}", "${program}", train, --sweep, permutation-with-nsp, --parameters, "${args_json}"]
