PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
WORKERS ?= 2
PARALLEL := --numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder
# Each process that a test starts would compile the packages again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: env env-dev demo test test-extras test-oldest lint reference

env: $(VENV)/.installed

env-dev: $(VENV)/.installed-dev

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet torch==2.13.0 --editable ".[test]"
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

demo: env
	$(BIN)/lagopt-fair demo

test: env
	$(BIN)/pytest $(PARALLEL) -m "not extras"

test-extras: env-dev
	$(BIN)/pytest $(PARALLEL) -m extras

test-oldest:
	$(PYTHON) -m venv $(VENV)-oldest
	$(VENV)-oldest/bin/pip install --quiet uv
	$(VENV)-oldest/bin/uv pip install --quiet --python $(VENV)-oldest --resolution lowest-direct --editable ".[dev,imitate]"
	$(VENV)-oldest/bin/pytest $(PARALLEL)

reference: env-dev
	$(BIN)/python -m tests.manual.reference

lint: env-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
