# The version in .python-version runs every test. A newer one skips those that need ONNX Runtime.
PINNED_PYTHON := python$(shell cat .python-version)
PYTHON ?= $(shell $(PINNED_PYTHON) --version >/dev/null 2>&1 && echo $(PINNED_PYTHON) || echo python3)
BIN := .venv/bin

.PHONY: demo test lint peer-environment

demo: .venv/installed
	$(BIN)/gigaseg demo

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

peer-environment: .venv-peer/installed

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev,benchmarks]"
	touch $@ .venv/installed

# The benchmarks' MONAI peer needs an older PyTorch.
.venv-peer/installed: benchmarks/peer-requirements.txt
	$(PYTHON) -m venv .venv-peer
	.venv-peer/bin/pip install --quiet --requirement $<
	touch $@
