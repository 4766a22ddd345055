# Any of these can be set on the command line, as in `make book PYTHON=python3.15`.
PYTHON ?= python3
VENV ?= .venv
BUILD ?= _build
NOTEBOOKS ?= $(sort $(shell find book -name '*.ipynb' -not -path '*/.*'))
JOBS ?= auto
TESTS ?=
LAB_OPTIONS ?=

PY := $(VENV)/bin/python
BENCHMARKS := $(filter-out benchmarks/_%,$(sort $(wildcard benchmarks/*.py)))

.PHONY: help setup book preview test lint unit nbval portable floors site refresh lab bench
.NOTPARALLEL:

help:
	@echo 'make book      build the HTML book'
	@echo 'make test      run lint, unit and nbval, build with warnings as errors, then run site'
	@echo 'make lab       open the notebooks in JupyterLab'
	@echo 'make bench     run the benchmarks'
	@echo 'make setup     install srlib with what the book and the tests need'
	@echo 'make lint      run ruff and mypy, and check that imports run one way'
	@echo 'make unit      run TESTS (default: all the tests and doctests)'
	@echo 'make refresh   re-run NOTEBOOKS (default: all) and store their text outputs'
	@echo 'make nbval     check that NOTEBOOKS still give their stored outputs'
	@echo 'make portable  the same check, computing as an old processor would'
	@echo 'make floors    run TESTS (default: all) on the oldest libraries that srlib allows'
	@echo 'make site      check the built book in a browser, and its downloads'
	@echo 'make preview   build the pages of NOTEBOOKS alone'

# Threads change the order of sums, and so the last digits of stored outputs.
book preview unit nbval site test refresh: export OMP_NUM_THREADS = 1
book preview unit nbval site test refresh: export OPENBLAS_NUM_THREADS = 1
book preview unit nbval site test refresh: export MKL_NUM_THREADS = 1
book preview unit nbval site test refresh: export VECLIB_MAXIMUM_THREADS = 1

setup: $(VENV)/.book $(VENV)/.test

book: $(VENV)/.book
	$(PY) -m tools.build $(BUILD)

preview: $(VENV)/.book
	$(PY) -m tools.build $(BUILD) --only $(NOTEBOOKS)

test: lint unit nbval
	$(PY) -m tools.build $(BUILD) --strict
	@$(MAKE) --no-print-directory site

site: setup
	$(PY) -m pytest -q -rs tests/built --site=$(BUILD)/html

lint: setup
	$(PY) -m ruff check
	$(PY) -m ruff format --check
	$(VENV)/bin/lint-imports --no-cache
	$(PY) -m mypy

unit: setup
	$(PY) -m pytest -q -n $(JOBS) $(TESTS)

# A second environment, in which every dependency is held at its floor in pyproject.toml.
FLOORS = $(BUILD)/floors
floors: $(FLOORS)/bin/pip
	$(FLOORS)/bin/python -m tools.floors > $(FLOORS)/pins.txt
	$(FLOORS)/bin/pip install --quiet --disable-pip-version-check \
		--only-binary numpy,scipy,pandas,matplotlib --constraint $(FLOORS)/pins.txt \
		--editable ".[book,test]"
	@$(MAKE) --no-print-directory --assume-old=setup unit VENV=$(FLOORS)

# loadfile keeps all the cells of a notebook in one kernel.
nbval: setup
	$(if $(NOTEBOOKS),$(PY) -m pytest -q -n $(JOBS) --dist loadfile --nbval --nbval-current-env \
		--nbval-sanitize-with tools/nbval.cfg -p tools.nbval_cache --build=$(BUILD) $(NOTEBOOKS))

# Switches off every vector extension that NumPy found (AVX2, AVX-512) and OpenBLAS's AVX kernels.
SIMD = import numpy; print(*numpy.show_config("dicts")["SIMD Extensions"].get("found", []))
portable: setup
	NPY_DISABLE_CPU_FEATURES="$$($(PY) -c '$(SIMD)')" OPENBLAS_CORETYPE=Nehalem \
		$(MAKE) --no-print-directory nbval BUILD=$(BUILD)/portable

refresh: setup
	$(if $(NOTEBOOKS),$(PY) -m ruff format --quiet $(NOTEBOOKS))
	$(PY) -m tools.refresh $(NOTEBOOKS)
	$(if $(filter book/index.ipynb,$(NOTEBOOKS)),$(PY) -m tools.picture)

# Jupyter refuses to start as root, the usual user in a container, unless it is told to.
lab: $(VENV)/.lab $(BUILD)/notebooks
	@echo "These are your own copies of the chapters; delete $(BUILD)/notebooks for fresh ones."
	$(PY) -m jupyterlab --allow-root $(LAB_OPTIONS) $(BUILD)/notebooks

# Made once, so that a later build leaves the reader's edits alone.
$(BUILD)/notebooks:
	@$(MAKE) --no-print-directory book
	cp -R $(BUILD)/html/_sources/book $@
	find $@ -name '*.md' -delete

bench: $(VENV)/.bench
	@set -e; for script in $(BENCHMARKS); do echo "== $$script"; $(PY) $$script; done

$(sort $(VENV)/bin/pip $(FLOORS)/bin/pip):
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15))' || { \
		echo "srlib needs Python 3.15 or later, and '$(PYTHON)' is older."; \
		echo "Name one, for example: make $(MAKECMDGOALS) PYTHON=python3.15"; exit 1; } >&2
	$(PYTHON) -m venv $(@:/bin/pip=)

# One stamp for each extra, so a reader of the book does not install the benchmarks' JAX.
$(VENV)/.%: pyproject.toml | $(VENV)/bin/pip
	@echo "Installing srlib[$*] in $(VENV); the first time takes a minute or two."
	@$(PY) -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	@touch $@
