name: clm
description: Does predicting every token from the left teach as much as predicting a few from both sides?
method: grid
metric: {name: probe/refit/random-document, goal: maximize}
parameters:
  # Packed rows, so that no B from another document breaks the text that is read from the left.
  input.format: {value: full-sentences}
  objective.token: {values: [mlm, clm]}
  seed: {values: [0, 1, 2]}
program: study
command: ["${env}", "${program}", train, --sweep, clm, --parameters, "${args_json}"]
