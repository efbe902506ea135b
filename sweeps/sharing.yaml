name: sharing
description: What does sharing weights between layers cost?
method: grid
metric: {name: test/token_loss, goal: minimize}
parameters:
  model.sharing: {values: [none, attention, ffn, all]}
  seed: {values: [0, 1, 2]}
program: study
command: ["${env}", "${program}", train, --sweep, sharing, --parameters, "${args_json}"]
