name: planted-topic
description: Does NSP learn order once the topic cue fades?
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
  # Every arm is scored on the same text, at full strength.
  probe.source: {value: planted}
  corpus.topic_strength: {values: [1, 0.8, 0.6, 0.3, 0]}
  seed: {values: [0, 1, 2]}
program: study
command: ["${env}", "${program}", train, --sweep, planted-topic, --parameters, "${args_json}"]
