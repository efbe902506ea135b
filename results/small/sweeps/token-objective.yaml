description: On one encoder and the same targets, does permutation LM beat masked LM?
method: grid
metric: {name: test/token_loss, goal: minimize}
parameters:
  finetune.tasks: {value: [sst2, mnli, squad1, squad2-resplit, race]}
  objective.pair: {value: none}
  objective.token: {values: [mlm, plm]}
  seed: {values: [0, 1, 2]}
