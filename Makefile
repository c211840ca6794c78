# The version that PyTorch 2.13 and TensorFlow have builds for, if it is installed.
PYTHON ?= $(if $(shell command -v python$(shell cat .python-version)),python$(shell cat .python-version),python3)
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
# Found before the folder of the virtual environment goes on the path.
ACTIVE_PYTHON := $(shell command -v python3)
OTHER_MODELS := resnet50 mobilenet convnext vit bert llama unet segmenter lstm gru tiny \
	resnet50@1 mobilenet@1 bert@1 gpt2@1 tiny@1
export PATH := $(BIN):$(PATH)

.PHONY: demo test test-slow test-gpu lint docs bench bench-portable bench-frameworks bench-diff bench-audits bench-large bench-verbs

demo: $(VENV)/.product
	@# The example does not repeat, so 1 is the right exit code.
	cd examples && samebits check python sentiment.py; test $$? = 1

test: $(VENV)/.dev
	$(BIN)/pytest -n auto

test-slow: $(VENV)/.dev
	$(BIN)/pytest -n auto -m slow

# In the environment that already has a CUDA build of PyTorch, after `pip install '.[portable]' pytest pytest-xdist hypothesis`.
test-gpu:
	$(ACTIVE_PYTHON) -m pytest -n logical --maxprocesses 12 -m gpu $(shell grep -l mark.gpu tests/test_*.py)
	$(ACTIVE_PYTHON) benchmarks/uploads.py

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/.product
	$(BIN)/python docs/generate.py

# `make bench DEVICE=cuda` uses the environment that is active, as `test-gpu` does.
bench: $(if $(DEVICE),,$(VENV)/.product)
	$(if $(DEVICE),$(ACTIVE_PYTHON),$(BIN)/python) benchmarks/overhead.py --device $(or $(DEVICE),cpu) $(ARGS)

bench-portable: $(VENV)/.dev
	$(BIN)/python benchmarks/overhead.py $(OTHER_MODELS) --script benchmarks/other_models.py --variants portable $(ARGS)

bench-audits: $(VENV)/.dev
	$(BIN)/python benchmarks/transfers_overhead.py
	$(BIN)/python benchmarks/lint_speed.py

bench-frameworks: $(VENV)/.dev
	$(BIN)/python benchmarks/overhead.py keras jax --script benchmarks/other_frameworks.py --variants outcomes record $(ARGS)

bench-diff: $(VENV)/.dev
	$(BIN)/python benchmarks/diff_recordings.py
	$(BIN)/python benchmarks/diff_files.py

bench-large: $(VENV)/.dev
	$(BIN)/python benchmarks/long_runs.py
	$(BIN)/python benchmarks/many_ranks.py
	$(BIN)/python benchmarks/large_output.py

bench-verbs: $(VENV)/.dev
	$(BIN)/python benchmarks/verbs.py $(ARGS)

$(VENV)/.product: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet torch==2.13.0 --editable '.[portable]'
	touch $@

$(VENV)/.dev: $(VENV)/.product
	$(BIN)/python -m pip install --quiet torch==2.13.0 --editable '.[dev]'
	touch $@
