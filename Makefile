PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: install train test lint

install: $(READY)

train: $(READY)
	$(BIN)/python train.py $(ARGS)

# Idle threads must sleep, or the two workers would spin on each other's cores.
test: $(READY)
	OMP_WAIT_POLICY=passive $(BIN)/python -m pytest --numprocesses 2 $(ARGS)

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
