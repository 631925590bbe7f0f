# Every target sets up what it needs in .venv. To choose the interpreter: make run PYTHON=python3.12
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --constraint constraints.txt --editable

.PHONY: run test simulate lint settings bench gpu

run: .venv/.installed
	@$(BIN)/nplm-tui $(ARGS)

test: .venv/.installed-dev
	$(BIN)/python -m pytest --numprocesses 2 $(ARGS)

simulate: .venv/.installed-dev
	$(BIN)/python -m pytest --numprocesses 2 -m gpu --simulated-device tests/systems $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

settings: .venv/.installed
	$(BIN)/python -m engine.config.reference docs/settings.md

bench: .venv/.installed-dev
	$(INSTALL) '.[dev,bench]'
	$(BIN)/python -m tests.benchmarks $(ARGS)

gpu: .venv/.installed-dev
	$(BIN)/python -m pytest -m gpu
	$(BIN)/python -m tests.benchmarks --gpu $(ARGS)

# pip is the last thing that venv makes, so a set-up that failed half way is tried again.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
		echo "nplm-tui needs Python 3.11 or later, and $(PYTHON) is $$($(PYTHON) -V 2>&1 | grep ^Python || echo missing)."; \
		echo "If you have a newer one, name it: make $(or $(MAKECMDGOALS),run) PYTHON=python3.12"; exit 1; } >&2
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	@touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[dev]'
	@touch $@ .venv/.installed
