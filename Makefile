PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

# The tests and benchmarks start many interpreters, and each would compile every module again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint interop bench

demo: $(VENV)/.has-base
	$(BIN)/python examples/demo.py
	$(BIN)/python examples/upgrade_demo.py

# Four workers also suit two cores, since many tests wait for a timeout or for another process.
test: $(VENV)/.has-test
	$(BIN)/pytest -q -n 4 --dist worksteal

lint: $(VENV)/.has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs Node.js 26, npm, Python 3.14, git, chromium, actionlint and Prometheus on the PATH, and on Linux `unshare` and `ip`.
interop: $(VENV)/.has-test $(VENV)/.has-dev
	PATH="$(BIN):$$PATH" $(BIN)/pytest -q tests/interop/test_*.py

bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks

$(VENV)/.has-base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/.has-%: $(VENV)/.has-base
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@
