# The stages are few, and `study` itself skips finished work, so a rerun redoes only what a change affects.
# runs/ is no stage's output, since DVC would be free to delete it.
stages:
  prepare:
    cmd: study prepare
    deps:
      - study/corpus # code
      - study/files # code
      - study/versions.py # code
    params:
      - params.yaml:
    outs:
      - corpora: {cache: false, persist: true}

  released:
    cmd: study released --if-enabled --json > .released.json
    deps:
      - corpora
      - study # code
    params:
      - params.yaml:
    outs:
      - .released.json: {cache: false}

  tune:
    cmd: study tune --if-enabled --json > .tuned.json
    deps:
      - corpora
      - sweeps
      - plugins
      - study # code
    params:
      - params.yaml:
    outs:
      - .tuned.json: {cache: false}

  sweeps:
    cmd: study sweep
    deps:
      - corpora
      - sweeps
      - plugins
      - .released.json
      - .tuned.json
      - study # code
    params:
      - params.yaml:
    outs:
      - manifests: {cache: false, persist: true}

  report:
    cmd: study report
    deps:
      - manifests
      - analysis # code
    outs:
      - report/index.html: {cache: false}
      - report/report.md: {cache: false}
      - report/tables: {cache: false}
      - report/figures: {cache: false}
      - report/plots: {cache: false}
    metrics:
      - report/metrics.json: {cache: false}

plots:
  - report/plots/scores.csv: {template: bar_horizontal, x: difference, y: label, title: Difference from the control}
  - report/plots/token-loss.csv: {template: scatter, x: tokens, y: token_loss, title: Training token loss}
  - report/plots/validation-loss.csv: {template: scatter, x: tokens, y: validation_token_loss, title: Cloze loss}
  - report/plots/pair-accuracy.csv: {template: scatter, x: tokens, y: pair_accuracy, title: Pair accuracy}
