PYTHON ?= python3
# DVC runs each stage through the shell, which has to find this environment's `study`.
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: install report test test-slow test-all lint docs gpu-check

install: .venv/.installed

# pip does not compile an editable package, and where Python may not cache bytecode every start would.
.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else \
		"This needs Python 3.11 or later, and $(PYTHON) is %d.%d. Name a newer one: make PYTHON=python3.12" % sys.version_info[:2])'
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	.venv/bin/python -m compileall -q study analysis
	touch $@

report: install
	.venv/bin/dvc repro
	@echo "The report is report/index.html, and report/report.md for a terminal."

# More workers than a small machine has cores, since many tests wait for a server or a signal.
test: install
	.venv/bin/pytest --numprocesses 3 --dist loadfile -m "not slow"

test-slow: install
	.venv/bin/pytest --numprocesses 3 --dist loadfile -m slow

test-all: test test-slow

# It installs nothing, since a GPU host may have no network. Without .venv it takes the host's Python.
gpu-check:
	$(PYTHON) -m study.bench.gpu_check $(ARGS)

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

docs: install
	.venv/bin/python -m study.config.reference > docs/settings.md
	.venv/bin/python -m analysis.report.terms > docs/glossary.md
