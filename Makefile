PYTHON ?= python3
BIN := .venv/bin
# Every job is a new interpreter, which would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-unit test-slow test-slurm test-gpu lint bench reference golden

demo: .venv/.installed
	@PATH="$(CURDIR)/$(BIN):$$PATH" deepcurl run --config run=digits
	@echo "Open results/digits/report.html"

test: .venv/.installed-dev
	$(BIN)/pytest -n 2 --dist loadfile

test-unit: .venv/.installed-dev
	$(BIN)/pytest -n 2 --dist loadfile tests/unit

test-slow: .venv/.installed-dev
	$(BIN)/pytest -m slow

test-slurm: .venv/.installed-dev
	$(BIN)/pytest -m slurm tests/workflow/test_slurm_cluster.py

# Needs no setup: a GPU node's own Python with torch, timm, numpy, pandas, pyarrow and threadpoolctl is enough.
test-gpu:
	PYTHONPATH=src PYTHONUNBUFFERED=1 $(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) tests/gpu/check_gpu.py $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed-dev
	$(BIN)/python -m benchmarks $(ARGS)

# The JSON schema and the reference pages, from the settings and the registry of scores.
reference: .venv/.installed
	$(BIN)/python docs/generate.py

# After raising a step's version: record what it writes now.
golden: .venv/.installed-dev
	DEEPCURL_RECORD_GOLDEN=1 $(BIN)/pytest tests/integration/golden

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/.installed
