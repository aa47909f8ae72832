PYTHON ?= python3
BIN := .venv/bin

.PHONY: gpu-check demo test browser neighbours lint bench docs test-install

demo: .venv/.installed
	$(BIN)/python examples/demo.py

test: .venv/.installed-test
	$(BIN)/python -m pytest -q --numprocesses auto --maxprocesses 4 --dist worksteal

browser: .venv/.installed-browser
	$(BIN)/python -m pytest -q browser

neighbours: .venv/.installed-neighbours
	$(BIN)/python -m pytest -q neighbours
	$(BIN)/python -m pytest -q neighbours --as-xgboost

lint: .venv/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed-bench
	$(BIN)/python -m benchmarks $(if $(DATA),--data "$(DATA)")

# Installs nothing: PYTHON must have Numba, CuPy, NumPy, SciPy, scikit-learn, pandas and pytest.
gpu-check: export PYTHONPATH := $(CURDIR)/src
gpu-check: export HORNBEAM_CACHE_DIR ?= $(CURDIR)/.venv/kernels
gpu-check:
	HORNBEAM_TEST_GPU=1 $(PYTHON) -m pytest -q tests/test_device.py
	$(PYTHON) -m benchmarks.gpu

docs: .venv/.installed
	$(BIN)/python -X utf8 -m hornbeam.params.reference > docs/parameters.md

test-install: .venv/.installed
	sh tests/install.sh $(BIN)/python

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@
