PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: all setup test test-quick test-pycave test-slurm lint schema bench

all: $(READY)
	$(BIN)/faceparity run

setup: $(READY)

# Each worker starts runs that use every core, so more than a few gain nothing.
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup --no-loadscope-reorder
test: $(READY)
	$(PYTEST)

# The readers and the numerical library, with no run of Snakemake.
QUICK := archives benchmark_formats clustering conformance datasets faces inputs intervals maps \
	methods metrics properties state_dicts user_tables
test-quick: $(READY)
	$(PYTEST) $(QUICK:%=tests/test_%.py)

# Needs conda on the PATH.
test-pycave: $(READY)
	$(BIN)/pytest -m pycave tests/test_pycave.py

# Needs root, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2. The daemons get a
# network with nothing but a loopback, and end with the tests.
test-slurm: $(READY)
	$(BIN)/python -m pip install --quiet --constraint envs/pins.txt snakemake-executor-plugin-slurm
	unshare --net --pid --fork --mount-proc --kill-child $(BIN)/pytest -m slurm tests/test_slurm.py

schema: $(READY)
	$(BIN)/python -c 'from faceparity.config.load import schema_text; print(schema_text())' > workflow/schemas/config.schema.json

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PATH="$(abspath $(BIN)):$$PATH" snakefmt --check Snakefile workflow/rules

# Without LFW it draws faces, and without WEIGHTS it makes a random FaceNet.
LFW ?= $(firstword $(wildcard data/lfw ../shared/data/lfw))
# A GPU machine often has torch already, and no way to install ours.
OWN_TORCH := $(if $(filter gpu,$(ONLY)),$(if $(wildcard $(READY)),,$(shell $(PYTHON) -c 'import torch; print(1)' 2>/dev/null)))
bench: $(if $(OWN_TORCH),,$(READY))
	PYTHONPATH="workflow:$$PYTHONPATH" $(if $(OWN_TORCH),$(PYTHON),$(BIN)/python) -m benchmarks $(ONLY) $(if $(LFW),--lfw "$(LFW)") $(if $(WEIGHTS),--weights "$(WEIGHTS)")

# The pins are constraints, so each platform installs only the packages that it needs.
$(READY): pyproject.toml envs/pins.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: run make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint envs/pins.txt --editable '.[dev]'
	touch $@
