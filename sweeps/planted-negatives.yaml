name: planted-negatives
description: Where both a topic cue and an order cue exist, which does each kind of negative reward?
method: grid
metric: {name: probe/own/swapped, goal: maximize}
parameters:
  # The text is generated: see docs/planted.md. It needs no more than this at any scale.
  scale: {value: demo}
  corpus.source: {value: planted}
  input.format: {value: segment-pair}
  input.max_length: {value: 48}
  train.tokens: {value: 1500000}
  train.tokens_per_step: {value: 2000}
  objective.pair_weight: {value: 1}
  finetune.tasks: {value: []}
  objective.pair: {value: nsp}
  # Every arm draws from the boundaries that the same-document arm can use.
  input.boundaries: {value: distant}
  input.negatives: {values: [random-document, similar-document, same-document, swapped]}
  seed: {values: [0, 1, 2]}
program: study
command: ["${env}", "${program}", train, --sweep, planted-negatives, --parameters, "${args_json}"]
