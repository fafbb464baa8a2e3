# Needs only make and Python 3.11 or later. Choose an interpreter with `make PYTHON=python3.12 ...`.
PYTHON ?= python3
CORES ?= all
BIN := .venv/bin
INSTALLED := .venv/installed
PEERS := benchmarks/.venv
LOWEST ?= envs/.venv
TESTS ?= tests
SEEDS ?= 3
BENCHMARKS ?= copula copula_posterior linear_sde langevin ode_posterior reading scale every_reader every_fit

.PHONY: example test test-cluster test-lowest lint docs benchmark drill install

example: $(INSTALLED)
	$(BIN)/snakemake --cores $(CORES)

test: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist loadfile

test-cluster: $(INSTALLED)
	bash tests/cluster/with_slurm.sh $(BIN)/pytest tests/cluster/check_profiles.py

# Each dependency at the lowest version that pyproject.toml allows.
test-lowest: $(LOWEST)/installed
	$(LOWEST)/bin/pytest -n 2 --dist loadfile $(TESTS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/snakemake --lint

docs: $(INSTALLED)
	$(BIN)/python -m mdreduce.config.reference docs/config.md

# Linux only. Stan takes part if CMDSTAN is set. Choose scripts with `make benchmark BENCHMARKS=scale`.
benchmark: $(PEERS)/installed
	@status=0; for name in $(BENCHMARKS); do $(PEERS)/bin/python benchmarks/$$name.py || status=1; done; exit $$status

# Fits whose answers are known. `make drill SEEDS=10` takes longer.
drill: $(INSTALLED)
	$(BIN)/python benchmarks/drill/run.py --seeds $(SEEDS)

install: $(INSTALLED)

# Every job is a new process, so bytecode is compiled once, here, on all cores.
$(INSTALLED): envs/requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --no-deps --requirement envs/requirements.txt --editable .
	$(BIN)/python -m compileall -qq -j 0 -x '/tests/' .venv/lib src || true
	touch $@

$(PEERS)/installed: envs/peers.txt envs/requirements.txt pyproject.toml
	test -x $(PEERS)/bin/pip || $(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/python -m pip install --quiet --requirement envs/requirements.txt --requirement envs/peers.txt --editable .
	$(PEERS)/bin/python -m compileall -qq src
	touch $@

$(LOWEST)/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/python -c 'import tomllib; print(*tomllib.load(open("$<", "rb"))["project"]["dependencies"], sep="\n")' \
		| sed 's/>=/==/' >$(LOWEST)/lowest.txt
	$(LOWEST)/bin/python -m pip install --quiet --requirement $(LOWEST)/lowest.txt --editable '.[test]'
	touch $@
