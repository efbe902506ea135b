name: block
description: Which single change improves the compact block?
method: grid
metric: {name: test/token_loss, goal: minimize}
parameters:
  input.format: {value: full-sentences}
  model.shape: {value: compact} # at every scale, so that each row is a change
  change:
    values:
      - none
      - model.ffn=gelu
      - model.ffn=geglu
      - model.ffn=swiglu
      - model.norm=rms
      - model.norm_position=post
      - model.positions=rotary
      - model.bias=false
      - model.window=16
  seed: {values: [0, 1, 2]}
program: study
command: ["${env}", "${program}", train, --sweep, block, --parameters, "${args_json}"]
