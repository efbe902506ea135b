name: continued
description: When a released encoder is continued on your text, does a higher masking rate adapt it sooner?
method: grid
metric: {name: test/token_loss, goal: minimize}
parameters:
  model.init: {value: distilbert/distilbert-base-uncased}
  input.format: {value: full-sentences}
  train.tokens: {value: 3000000}
  masking.rate: {values: [0.15, 0.3, 0.45]}
  seed: {values: [0, 1, 2]}
program: study
command: ["${env}", "${program}", train, --sweep, continued, --parameters, "${args_json}"]
