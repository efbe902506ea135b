# The stages are few, and `study` itself skips finished work, so a rerun redoes only what a change affects.
# runs/ is no stage's output, since DVC would be free to delete it.
stages:
  prepare:
    cmd: study prepare
    deps:
      - study/corpus # code
      - study/files # code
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
    metrics:
      - report/metrics.json: {cache: false}
