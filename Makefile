PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# These two variables, where a machine sets them, put the peers on slow BLAS kernels.
BENCHMARK := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE
PYTEST := $(BIN)/pytest -q -n auto

.PHONY: demo test test-triton test-real-data lint bench gpu-report

demo: $(VENV)/with-core
	$(BIN)/tenalgos kmeans sample:iris --k 3 --seed 42
	$(BIN)/tenalgos knn sample:digits --label digit --k 5 --seed 42
	$(BIN)/python examples/cluster_and_search.py

test: $(VENV)/with-test
	$(PYTEST) -m "not triton and not real_data"

test-triton: $(VENV)/with-test $(VENV)/with-dev
	$(PYTEST) -m triton

test-real-data: $(VENV)/with-test $(VENV)/with-oracles
	$(PYTEST) -m real_data

lint: $(VENV)/with-test $(VENV)/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/with-bench
	$(BIN)/tenalgos check
	$(BENCHMARK) $(BIN)/python -m benchmarks $(ARGS)

# Installs nothing: $(PYTHON) must already have the dependencies, CuPy and Triton.
gpu-report:
	PYTHONPATH=.:backends $(BENCHMARK) $(PYTHON) -m benchmarks.gpu_report

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/with-core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@
