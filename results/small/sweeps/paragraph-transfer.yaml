description: Does order that is learned between paragraphs carry over to any boundary?
method: grid
parameters:
  objective.pair: {value: sop}
  probe.paragraphs: {value: ignored}
  input.paragraphs: {values: [ignored, between]}
  seed: {values: [0, 1, 2]}
