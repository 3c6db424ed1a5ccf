PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
READY := .venv/.installed

.PHONY: demo test lint

demo: $(READY)
	$(BIN)/python examples/demo.py

# The tests' models are tiny, and gain more from processes than from threads. The browser's tests mostly wait.
test: export OMP_NUM_THREADS = 1
test: $(READY)
	$(BIN)/python -m pytest -q -n 3 --dist worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable ".[demo,dev]"
	touch $@
