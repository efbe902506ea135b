description: Does NSP still help MNLI after 48M tokens, in runs that are probed on the way?
method: grid
metric: {name: task/mnli/accuracy, goal: maximize}
parameters:
  # The longest runs of pair-objective-by-budget. Launch both sweeps together, or those runs are pretrained twice.
  # The first two shares are that sweep's shorter budgets. The margins are those of params.yaml.
  train.tokens: {value: 48000000}
  probe.at: {value: [0.0625, 0.25, 0.5]}
  input.paragraphs: {value: ignored}
  probe.paragraphs: {value: ignored}
  finetune.tasks: {value: [mnli, squad1]}
  objective.pair: {values: [none, nsp]}
  seed: {values: [0, 1, 2]}
