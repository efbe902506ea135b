name: masking
description: Does it matter whether single tokens, words or spans are predicted?
method: grid
metric: {name: test/token_loss, goal: minimize}
parameters:
  masking.unit: {values: [token, whole-word, n-gram, span]}
  seed: {values: [0, 1, 2]}
program: study
command: ["${env}", "${program}", train, --sweep, masking, --parameters, "${args_json}"]
