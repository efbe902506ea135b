name: mixture
description: What does giving part of the tokens to a second corpus cost on the first?
method: grid
metric: {name: test/token_loss/movie-reviews, goal: minimize}
parameters:
  # These two need no download, and the second is generated. Put your own here, and in the metric.
  corpus.sources: {value: [movie-reviews, planted]}
  train.mix: {values: [100/0, 90/10, 70/30, 50/50]}
  seed: {values: [0, 1, 2]}
program: study
command: ["${env}", "${program}", train, --sweep, mixture, --parameters, "${args_json}"]
