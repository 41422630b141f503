PYTHON ?= python3
# Another Python gets its own environment: make test PYTHON=python3.14
VENV := .venv$(if $(filter-out python3,$(PYTHON)),-$(notdir $(PYTHON)))
BIN := $(VENV)/bin
RIG := $(BIN)/python -m tests.cluster.rig
ON_NFS := $(RIG) nfs -- $(BIN)/pytest -q -p no:cacheprovider tests/nfs
DEMO := .venv-demo
# It takes the API server from every other test, so it runs alone.
OUTAGE := tests/cluster/test_faults_of_the_api.py
FRAMEWORKS_ON_ARGO := tests/cluster/test_frameworks.py

.PHONY: demo test lint test-real test-cluster test-slow test-frameworks test-gpu bench docs golden

demo: $(DEMO)/installed  ## Fine-tune a real model on two local nodes
	PATH="$(abspath $(DEMO))/bin:$$PATH" trainlane run reference

test: $(VENV)/installed  ## Everything that needs no root, network, cluster or PyTorch
	$(BIN)/pytest -q -n auto -m "not real and not slow" --ignore tests/cluster

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=src $(BIN)/lint-imports

test-real: $(VENV)/installed  ## Against MinIO, NFS, Open MPI, PyTorch, Chromium, argo and Hugging Face; as root
	$(RIG) programs -- $(BIN)/pytest -q -m 'real and not slow' --ignore tests/cluster
	$(ON_NFS) -m 'not slow'

test-cluster: $(VENV)/installed  ## On a confined two-node Kubernetes with Argo; as root
	$(RIG) run -- sh -ec '$(BIN)/pytest -q -n 2 --dist loadfile -m "not slow" --ignore $(OUTAGE) tests/cluster; \
	  $(BIN)/pytest -q $(OUTAGE)'

test-slow: $(VENV)/installed  ## The tests that do not fit in CI
	$(RIG) programs -- $(BIN)/pytest -q -m slow --ignore tests/cluster
	$(ON_NFS) -m slow
	$(RIG) add-ons
	$(RIG) run -- $(BIN)/pytest -q -m slow --ignore $(FRAMEWORKS_ON_ARGO) tests/cluster

test-frameworks: $(VENV)/installed  ## Each framework's recipe with the real framework, here and on Argo; as root
	$(RIG) programs -- $(BIN)/python -m tests.frameworks.environments
	$(BIN)/pytest -q tests/frameworks tests/pipelines/recipes/test_trl_sft.py
	$(RIG) run -- $(BIN)/pytest -q $(FRAMEWORKS_ON_ARGO)

# A Python that has trainlane as well as PyTorch needs no environment, and so no network.
test-gpu:  ## On this machine's GPUs, with the PyTorch of PYTHON; prints lines for docs/support.md
	@if $(PYTHON) -c 'from trainlane import run' 2>/dev/null; then runner='$(PYTHON)'; \
	else $(MAKE) --silent $(VENV)/installed && runner=$(BIN)/python; fi && \
	"$$runner" -m tests.gpu --python '$(PYTHON)'

bench: $(VENV)/installed  ## Speed, as ratios within one run; as root
	$(BIN)/python -m bench.start_up
	$(BIN)/python -m bench.collect
	$(BIN)/python -m bench.many_logs
	$(BIN)/python -m bench.month
	$(BIN)/python -m bench.regressions
	$(BIN)/python -m bench.board
	$(BIN)/python -m bench.tuning
	$(BIN)/python -m bench.trace
	$(RIG) programs -- $(BIN)/python -m bench.staging
	$(RIG) nfs -- $(BIN)/python -m bench.staging_nfs
	$(RIG) programs -- $(BIN)/python -m bench.probe
	$(RIG) programs -- $(BIN)/python -m bench.step_hook
	$(RIG) run -- $(BIN)/python -m bench.overhead

docs: $(VENV)/installed  ## Write the generated pages of docs/reference/
	$(BIN)/python -m scripts.reference

golden: $(VENV)/installed  ## Write examples/golden/, the examples' rendered YAML
	$(BIN)/python -m scripts.golden

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

$(DEMO)/installed: pyproject.toml scripts/demo_environment.py
	$(PYTHON) scripts/demo_environment.py $(DEMO)
	touch $@
