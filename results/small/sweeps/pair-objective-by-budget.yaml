description: Is NSP's gain on MNLI only a head start?
method: grid
metric: {name: task/mnli/accuracy, goal: maximize}
parameters:
  # The arms at 12M tokens are those of pair-objective-any-boundary. The margins are those of params.yaml.
  design: {value: factorial}
  input.paragraphs: {value: ignored}
  probe.paragraphs: {value: ignored}
  finetune.tasks: {value: [mnli, squad1]}
  objective.pair: {values: [none, nsp]}
  train.tokens: {values: [3000000, 12000000, 48000000]}
  seed: {values: [0, 1, 2]}
