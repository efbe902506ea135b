name: decay
description: Does it matter how the learning rate falls?
method: grid
metric: {name: test/token_loss, goal: minimize}
parameters:
  input.format: {value: full-sentences}
  train.decay_shape: {values: [linear, cosine, 1-sqrt]}
  seed: {values: [0, 1, 2]}
program: study
command: ["${env}", "${program}", train, --sweep, decay, --parameters, "${args_json}"]
