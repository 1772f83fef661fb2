PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL ?= $(BIN)/python -m pip install
NOTEBOOKS = $(wildcard notebooks/*.ipynb)

.PHONY: demo test lint notebooks benchmarks $(NOTEBOOKS)

demo: $(VENV)/.sklearn
	$(BIN)/python docs/demo.py

test: $(VENV)/.dev
	$(BIN)/pytest -n 2 --dist worksteal

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Saves each notebook with its output. SMALL=1 runs them on less data, and saves nothing.
notebooks: $(NOTEBOOKS)
$(NOTEBOOKS): $(VENV)/.dev
	CHUNKDIST_SMALL=$(SMALL) PATH="$(abspath $(BIN)):$$PATH" \
		$(BIN)/jupyter-execute $(if $(SMALL),,--inplace) $@

benchmarks: $(VENV)/.bench
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/searches.py
	$(BIN)/python benchmarks/scale.py

# One stamp for each extra that has been installed.
$(VENV)/.%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(INSTALL) --quiet --editable ".[$*]"
	touch $@
