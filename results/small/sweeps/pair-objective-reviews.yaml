description: Do the negatives decide the cue on movie reviews too?
method: grid
metric: {name: probe/own/swapped, goal: maximize}
parameters:
  corpus.source: {value: movie-reviews}
  input.paragraphs: {value: ignored}
  probe.paragraphs: {value: ignored}
  objective.pair: {values: [nsp, none, sop]}
  seed: {values: [0, 1, 2, 3, 4]}
