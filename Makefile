PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet

.PHONY: demo test test-lowest lint oracles

# Pre-train on Python's documentation, then fine-tune without that pre-training and with it, then sample.
demo: $(VENV)/.base
	@set -e; n=1; while [ -e runs/demo-$$n ]; do n=$$((n + 1)); done; out=runs/demo-$$n; set -x; \
	$(BIN)/python scripts/pretrain.py --out $$out/pretrained; \
	$(BIN)/python scripts/finetune.py --task demo --model $$out/pretrained --transfer-layers none --out $$out/scratch; \
	$(BIN)/python scripts/finetune.py --task demo --model $$out/pretrained --out $$out/finetuned; \
	grep -m 1 accuracy $$out/scratch/result.json $$out/finetuned/result.json; \
	$(BIN)/python scripts/generate.py --model $$out/pretrained --prompt "Return the" --temperature 0.7 --max-tokens 60

test: $(VENV)/.test
	$(BIN)/python -m pytest $(PYTEST_FLAGS)

# Each dependency at the floor that setup.cfg gives it. Those have wheels for the oldest Python only.
test-lowest:
	$(PYTHON) -m venv --clear $(VENV)/lowest
	sed -n '/^install_requires/,/^$$/s/>=/==/p' setup.cfg > $(VENV)/lowest/floors.txt
	$(VENV)/lowest/bin/python -m pip install --quiet --no-compile -c $(VENV)/lowest/floors.txt -e ".[test]"
	$(VENV)/lowest/bin/python -m pytest $(PYTEST_FLAGS)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# What the tests compare against. "+cpu" can never resolve to a CUDA build of several gigabytes.
oracles: $(VENV)/.base
	$(PIP) "torch==2.13.0$(if $(filter Linux,$(shell uname -s)),+cpu)"
	$(PIP) -e ".[oracles]"

$(VENV)/.base: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(PIP) -e .
	touch $@

$(VENV)/.test $(VENV)/.lint: $(VENV)/.%: $(VENV)/.base
	$(PIP) -e ".[$*]"
	touch $@
