PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# These two variables, where a machine sets them, put the peers on slow BLAS kernels.
BENCHMARK := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE
WORKERS ?= auto
PYTEST := $(BIN)/pytest -q -n $(WORKERS)

# The reference card's software, on which `gpu-report` runs a checkout without installing it, and the
# tests that it is likeliest to break.
REFERENCE_PYTHON ?= python3.12
REFERENCE_VENV := $(VENV)-reference
REFERENCE_VERSIONS := numpy==2.5.2 jax==0.11.2 triton==3.6.0 'cupy-cuda12x==14.2.*'
REFERENCE_TESTS := tests/test_estimator_protocol.py tests/test_device_budgets.py \
	tests/test_selection.py tests/test_docs.py tests/models/test_fixtures.py \
	tests/gpu/test_compiled.py -m 'not real_data' -k 'not (fused or sm_80)'

.PHONY: demo test test-triton test-real-data test-install test-reference test-bounds
.PHONY: lint docs bench gpu-report

demo: $(VENV)/with-core
	$(BIN)/tenalgos kmeans sample:iris --k 3 --seed 42
	$(BIN)/tenalgos knn sample:digits --label digit --k 5 --seed 42
	$(BIN)/python examples/cluster_and_search.py

test: $(VENV)/with-test
	$(PYTEST) -m "not (triton or real_data or install or site)"

test-triton: $(VENV)/with-test $(VENV)/with-dev
	$(PYTEST) -m triton

test-real-data: $(VENV)/with-test $(VENV)/with-oracles
	$(PYTEST) -m real_data

test-install: $(VENV)/with-test $(VENV)/with-dev
	$(PYTEST) tests/test_install.py

test-reference: $(VENV)/with-dev
	$(BIN)/uv venv -q --allow-existing --no-python-downloads -p $(REFERENCE_PYTHON) $(REFERENCE_VENV)
	printf '%s\n' $(REFERENCE_VERSIONS) > $(REFERENCE_VENV)/versions.txt
	$(BIN)/uv pip install -q -p $(REFERENCE_VENV) -r pyproject.toml --extra test \
		--overrides $(REFERENCE_VENV)/versions.txt $(REFERENCE_VERSIONS)
	PYTHONPATH=$(CURDIR):$(CURDIR)/backends $(REFERENCE_VENV)/bin/pytest -q -n $(WORKERS) $(REFERENCE_TESTS)

test-bounds: export NUMBA_BOUNDSCHECK := 1
test-bounds: $(VENV)/with-test
	$(BIN)/tenalgos check --backend numpy
	$(PYTEST) --backends numpy -m "not (triton or real_data or install or site)"

lint: $(VENV)/with-test $(VENV)/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/with-test $(VENV)/with-docs
	$(BIN)/mkdocs build --strict
	$(BIN)/pytest -q tests/test_site.py

bench: $(VENV)/with-bench
	$(BIN)/tenalgos check
	$(BENCHMARK) $(BIN)/python -m benchmarks $(ARGS)

# Installs nothing: $(PYTHON) must already have the dependencies, CuPy and Triton.
gpu-report:
	PYTHONPATH=.:backends $(BENCHMARK) $(PYTHON) -m benchmarks.gpu_report $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/with-core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@
