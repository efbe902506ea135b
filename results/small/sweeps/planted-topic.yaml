description: Does NSP learn order once the topic cue fades?
method: grid
metric: {name: probe/own/swapped, goal: maximize}
parameters:
  until_settled: {value: true}
  scale: {value: demo}
  corpus.source: {value: planted}
  input.format: {value: segment-pair}
  input.paragraphs: {value: ignored}
  probe.paragraphs: {value: ignored}
  input.max_length: {value: 48}
  train.tokens: {value: 1000000}
  train.tokens_per_step: {value: 2000}
  objective.pair_weight: {value: 1}
  finetune.tasks: {value: []}
  objective.pair: {value: nsp}
  # Every arm is scored on the same text, at full strength.
  probe.source: {value: planted}
  corpus.topic_strength: {values: [1, 0.8, 0.6, 0.3, 0]}
  seed: {values: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]}
