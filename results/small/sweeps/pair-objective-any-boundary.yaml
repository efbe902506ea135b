description: Is order still learned when pairs are cut at any sentence boundary?
method: grid
metric: {name: probe/own/swapped, goal: maximize}
parameters:
  input.paragraphs: {value: ignored}
  probe.paragraphs: {value: ignored}
  finetune.tasks: {value: [sst2, mnli, squad1, squad2-resplit, race]}
  objective.pair: {values: [nsp, none, sop]}
  seed: {values: [0, 1, 2]}
