description: Lower rates of AdamW for the modern recipe's control, since the best of control-rates.yaml is at its edge.
method: grid
metric: {name: validation_token_loss, goal: minimize}
parameters:
  train.learning_rate: {values: [0.000375, 0.00075]}
