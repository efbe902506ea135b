# Any setting in docs/settings.md can go here. A sweep's own parameters win over it, and --set wins over both.

scale: demo # demo takes minutes on two cores, small takes hours, and base is BERT-base

corpus:
  source: movie-reviews # or a file, folder, glob or Hub data set

sweeps: # files in sweeps/
  - planted # generated text with a known answer, which is printed as soon as it ends
  - pair-objective
  - format-with-nsp
  - format-without-pair-loss
  - token-objective

until_settled: false # run each sweep's seeds in stages, and stop once its `metric` is settled

tuning:
  enabled: false # search settings for every arm, and repeat each sweep with the best

released:
  enabled: auto # probe the released BERT and ALBERT: on, off, or auto (on above the demo scale)
