# The reference study. Its recipe, seeds and margins were committed before its first run.
scale: small # 4 layers of width 64; 12M tokens in steps of 6,000; the segments head at weight 1

corpus:
  source: data/corpus
  near_duplicates: keep
  language: en
input:
  paragraphs: between
  length_tries: 8
probe:
  paragraphs: between

finetune:
  data: data/tasks
  tasks: [sst2] # a sweep file may ask for more
  learning_rate: 0.0015
tasks:
  sst2: {batch_size: 128}

report:
  margin: 1.0
  loss_margin: 0.02

runtime: # so that a GPU computes as a CPU does
  precision: fp32
  compile: "off"

sweeps: # negatives is the shipped file
  - dialogues
  - dialogue-negatives
  - modern-recipe
  - late-mixture
  - pair-objective
  - pair-objective-any-boundary
  - pair-objective-by-budget
  - pair-objective-over-time
  - paragraph-transfer
  - format-with-nsp
  - format-without-pair-loss
  - token-objective
  - token-objective-packed
  - three-way
  - contrastive
  - negatives
  - sharing
  - embedding-size
  - pair-objective-reviews
  - planted-objectives
  - planted-negatives
  - planted-topic
