PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: lab test lint bench environment

environment: $(VENV)/.installed

lab: environment
	$(BIN)/python -m jupyterlab notebooks/01-tour.ipynb $(LAB_OPTIONS)

test: environment
	$(BIN)/python -m pytest $(PYTEST_OPTIONS)

bench: environment
	$(BIN)/python -m pip install --quiet nvitop gpustat
	$(BIN)/python -m benchmarks.lightness $(PARTS)

lint: environment
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/.installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[lab,test,lint]'
	touch $@
