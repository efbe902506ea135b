description: The two learning rates of the modern recipe's control, at half and twice their defaults.
method: grid
metric: {name: validation_token_loss, goal: minimize}
parameters:
  train.learning_rate: {values: [0.0015, 0.003, 0.006]}
  train.muon_learning_rate: {values: [0.005, 0.01, 0.02]}
