description: What does sharing weights between layers cost?
method: grid
metric: {name: test/token_loss, goal: minimize}
parameters:
  # As in pair-objective, whose NSP runs are then this sweep's control without being probed again.
  probe.interventions: {value: [shuffle-words, hide-shared]}
  model.sharing: {values: [none, attention, ffn, all]}
  seed: {values: [0, 1, 2]}
