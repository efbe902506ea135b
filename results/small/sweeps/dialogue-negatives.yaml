description: On dialogues, whose order of turns a simulator chose, which cue does each kind of negative reward?
method: grid
metric: {name: probe/own/swapped, goal: maximize}
parameters:
  # The recipe is that of dialogues.yaml. Every arm keeps to the boundaries that all five negatives can use.
  # The sweep is marked as amended because its first runs are replaced: there, length gave a swap away.
  until_settled: {value: true}
  scale: {value: demo}
  corpus.source: {value: data/dialogues/dialogues.jsonl.gz}
  corpus.sentences: {value: lines}
  corpus.near_duplicates: {value: drop}
  corpus.vocab_size: {value: 2048}
  input.paragraphs: {value: ignored}
  input.length_tries: {value: 64}
  input.max_length: {value: 48}
  train.tokens: {value: 2000000}
  train.tokens_per_step: {value: 2000}
  objective.pair_weight: {value: 1}
  finetune.tasks: {value: []}
  probe.paragraphs: {value: ignored}
  probe.speakers: {value: 2}
  objective.pair: {value: nsp}
  input.negatives: {values: [random-document, similar-document, same-document, swapped, shuffled]}
  seed: {values: [10, 11, 12, 13, 14, 15, 16, 17, 18, 19]}
