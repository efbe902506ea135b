name: planted
description: Where both a topic cue and an order cue exist, which does each pair loss learn?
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
  objective.pair: {values: [nsp, sop, none]}
  seed: {values: [0, 1, 2]}
program: study
command: ["${env}", "${program}", train, --sweep, planted, --parameters, "${args_json}"]
