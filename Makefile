PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL ?= $(BIN)/python -m pip install
OLDEST = $(VENV)/oldest
QUICK_TESTS = tests/containers/test_arrow.py tests/containers/test_label_types.py \
	tests/storage/test_other_systems.py tests/loops/test_arm.py
NOTEBOOKS = $(wildcard notebooks/*.ipynb)

.PHONY: demo test test-oldest lint notebooks benchmarks $(NOTEBOOKS)

demo: $(VENV)/.sklearn
	$(BIN)/python docs/demo.py

test: $(VENV)/.dev
	$(BIN)/pytest -n 2 --dist worksteal

# The tests that lean most on dependencies, on the oldest versions of those that we declare.
test-oldest: $(VENV)/.dev
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(OLDEST)
	$(BIN)/uv pip install --quiet --system-certs --python $(OLDEST) --resolution lowest-direct \
		--editable . --requirements pyproject.toml --extra dev
	$(OLDEST)/bin/pytest $(QUICK_TESTS)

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
	$(BIN)/python benchmarks/shapes.py
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/searches.py
	$(BIN)/python benchmarks/learning.py
	$(BIN)/python benchmarks/scale.py

# One stamp for each extra that has been installed.
$(VENV)/.%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(INSTALL) --quiet --editable ".[$*]"
	touch $@
