description: What does a factorized embedding cost, against the full width?
method: grid
metric: {name: test/token_loss, goal: minimize}
parameters:
  # As in pair-objective, whose NSP runs are then this sweep's control without being probed again.
  probe.interventions: {value: [shuffle-words, hide-shared]}
  model.embedding_size: {values: [0, 32, 16]} # 0 is the encoder's own width, with no projection
  seed: {values: [0, 1, 2]}
