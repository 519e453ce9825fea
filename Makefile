PYTHON ?= python3
# TORCH=cpu installs torch's CPU build. PyPI's build for Linux brings gigabytes of CUDA libraries.
TORCH ?=
TORCH_INDEX ?= https://download.pytorch.org/whl/$(TORCH)
BIN := .venv/bin
READY := .venv/.ready

.PHONY: install train test lint

install: $(READY)

train: $(READY)
	$(BIN)/python train.py $(ARGS)

# Idle threads must sleep, or the two workers would spin on each other's cores.
# Many tests start a process, which is quicker with cached bytecode.
test: $(READY)
	OMP_WAIT_POLICY=passive PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest --numprocesses 2 --dist worksteal $(ARGS)

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
ifneq ($(TORCH),)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --no-deps --index-url $(TORCH_INDEX) torch
endif
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
