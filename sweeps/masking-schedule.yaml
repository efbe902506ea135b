name: masking-schedule
description: Do fresh masks beat fixed ones when the text repeats?
method: grid
metric: {name: test/token_loss, goal: minimize}
parameters:
  # The schedule matters only if a run meets its text several times, so the corpus is kept small.
  corpus.max_documents: {value: 1000}
  masking.schedule: {values: [dynamic, static]}
  seed: {values: [0, 1, 2]}
program: study
command: ["${env}", "${program}", train, --sweep, masking-schedule, --parameters, "${args_json}"]
