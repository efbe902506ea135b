description: What does each part of a modern recipe buy, at equal FLOPs?
method: grid
metric: {name: test/token_loss, goal: minimize}
parameters:
  # The control has ModernBERT's block, masking rate and decay, and our optimizer. Its learning rates were the best on
  # validation text in tuning/control-rates*.yaml, and every other arm shares them. The margins are those of params.yaml.
  model.shape: {value: modern}
  input.format: {value: full-sentences}
  objective.pair: {value: none}
  masking.rate: {value: 0.3}
  train.decay_shape: {value: 1-sqrt}
  train.learning_rate: {value: 0.0015}
  train.flops: {value: 6.0e+12}
  train.tokens_per_step: {value: 3000}
  train.warmup: {value: 0.1}
  probe.boundaries: {value: 0}
  finetune.tasks: {value: []}
  change:
    values:
      - none
      - model.ffn=gelu
      - model.norm=rms
      - model.positions=learned
      - model.window=0
      - train.optimizer=adamw
      - train.decay_shape=linear
      - masking.final_rate=0.15
  seed: {values: [10, 11, 12, 13, 14]}
