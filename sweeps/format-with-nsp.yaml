name: format-with-nsp
description: With NSP in both arms, do segments of several sentences beat single sentences?
method: grid
metric: {name: test/token_loss, goal: minimize}
parameters:
  objective.pair: {value: nsp}
  input.format: {values: [segment-pair, sentence-pair]}
  seed: {values: [0, 1, 2]}
program: study
command: ["${env}", "${program}", train, --sweep, format-with-nsp, --parameters, "${args_json}"]
