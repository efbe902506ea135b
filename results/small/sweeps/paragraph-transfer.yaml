description: Does order that is learned between paragraphs carry over to any boundary?
method: grid
metric: {name: probe/own/swapped, goal: maximize}
parameters:
  objective.pair: {value: sop}
  probe.paragraphs: {value: ignored}
  input.paragraphs: {values: [ignored, between]}
  seed: {values: [0, 1, 2]}
