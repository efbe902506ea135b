description: Do the negatives decide which cue the encoder learns?
method: grid
metric: {name: probe/own/swapped, goal: maximize}
parameters:
  finetune.tasks: {value: [sst2, mnli, squad1, squad2-resplit, race]}
  probe.interventions: {value: [shuffle-words, hide-shared]}
  objective.pair: {values: [nsp, none, sop]}
  seed: {values: [0, 1, 2]}
