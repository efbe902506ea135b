name: embedding-size
description: What does a factorized embedding cost, against the full width?
method: grid
metric: {name: test/token_loss, goal: minimize}
parameters:
  # 0 is the encoder's own width, with no projection. At the base scale, ALBERT's are 256, 128 and 64.
  model.embedding_size: {values: [0, 32, 16]}
  seed: {values: [0, 1, 2]}
program: study
command: ["${env}", "${program}", train, --sweep, embedding-size, --parameters, "${args_json}"]
