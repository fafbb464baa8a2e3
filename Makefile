# Needs only make and Python 3.11 or later. Choose an interpreter with `make PYTHON=python3.12 ...`.
PYTHON ?= python3
CORES ?= all
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: example test test-cluster lint docs install

example: $(INSTALLED)
	$(BIN)/snakemake --cores $(CORES)

test: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist loadfile

test-cluster: $(INSTALLED)
	bash tests/cluster/with_slurm.sh $(BIN)/pytest tests/cluster/check_profiles.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakemake --lint

docs: $(INSTALLED)
	$(BIN)/python -m mdreduce.config.reference docs/config.md

install: $(INSTALLED)

# Every job is a new process, so bytecode is compiled once, here, on all cores.
$(INSTALLED): envs/requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --no-deps --requirement envs/requirements.txt --editable .
	$(BIN)/python -m compileall -qq -j 0 -x '/tests/' .venv/lib src || true
	touch $@
