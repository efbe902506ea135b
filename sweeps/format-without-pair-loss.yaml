name: format-without-pair-loss
description: With no pair loss in any arm, does the input format matter?
method: grid
metric: {name: test/token_loss, goal: minimize}
parameters:
  objective.pair: {value: none}
  input.format: {values: [segment-pair, full-sentences, doc-sentences]}
  seed: {values: [0, 1, 2]}
program: study
command: ["${env}", "${program}", train, --sweep, format-without-pair-loss, --parameters, "${args_json}"]
