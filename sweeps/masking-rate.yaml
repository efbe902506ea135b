name: masking-rate
description: Against predicting 30% of the tokens, is another share better, or one that falls?
method: grid
metric: {name: test/token_loss, goal: minimize}
parameters:
  input.format: {value: full-sentences}
  # The control is 30%, from which a rate that falls to 15% is one change. Every arm is scored at 15%.
  masking.rate: {value: 0.3}
  change: {values: [none, masking.rate=0.15, masking.rate=0.4, masking.final_rate=0.15]}
  seed: {values: [0, 1, 2]}
program: study
command: ["${env}", "${program}", train, --sweep, masking-rate, --parameters, "${args_json}"]
