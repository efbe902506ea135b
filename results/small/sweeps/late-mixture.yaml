description: What does a larger share of movie reviews in the last fifth of training gain on reviews, and cost on Wikipedia?
method: grid
metric: {name: test/token_loss/movie-reviews, goal: minimize}
parameters:
  # Every arm trains on 90% Wikipedia up to the branch, where the learning rate begins to fall. The margins are those
  # of params.yaml.
  scale: {value: demo}
  corpus.sources: {value: [data/corpus, movie-reviews]}
  corpus.near_duplicates: {value: drop}
  input.format: {value: full-sentences}
  objective.pair: {value: none}
  train.tokens: {value: 3000000}
  train.branch_at: {value: 0.8}
  train.decay: {value: 0.2}
  probe.boundaries: {value: 0}
  finetune.tasks: {value: []}
  train.mix: {values: [90/10, 50/50, 10/90]}
  seed: {values: [10, 11, 12, 13, 14]}
