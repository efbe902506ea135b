# The reference study's design on data from the Hub. Use it as params.yaml, beside this folder's sweeps/.
# It leaves out the sweeps that name their own files.
# Tried only at a tiny size against a local stand-in for the Hub; no published figure comes from it.
scale: small # 4 layers of width 64; 12M tokens in steps of 6,000; the segments head at weight 1

corpus:
  source: Salesforce/wikitext
  subset: wikitext-103-raw-v1
input:
  paragraphs: between
probe:
  paragraphs: between

finetune:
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
  - modern-recipe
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
