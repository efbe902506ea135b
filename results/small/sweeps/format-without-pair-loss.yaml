description: With no pair loss in any arm, does the input format matter?
method: grid
metric: {name: test/token_loss, goal: minimize}
parameters:
  # Packed rows know no paragraphs, so pairs are cut at any boundary here, and every arm draws on all the text.
  input.paragraphs: {value: ignored}
  probe.paragraphs: {value: ignored}
  finetune.tasks: {value: [sst2, mnli, squad1, squad2-resplit, race]}
  objective.pair: {value: none}
  input.format: {values: [segment-pair, full-sentences, doc-sentences]}
  seed: {values: [0, 1, 2]}
