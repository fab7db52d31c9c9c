PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo sandbox sandbox-openstack test test-unit test-alerts test-browser lint bench soak mutants churn clean

demo: $(VENV)/.testing
	@$(BIN)/mcm demo

sandbox: $(VENV)/.testing
	@$(BIN)/mcm sandbox

sandbox-openstack: $(VENV)/.dev
	@$(BIN)/python -m tests.support.openstack.sandbox

test: $(VENV)/.dev
	$(BIN)/python -m mcm.testing.binaries
	$(BIN)/python -m tests.support.openstack.install
	$(BIN)/pytest -n auto --maxprocesses=4 --dist=worksteal $(ARGS)

test-unit: $(VENV)/.dev
	$(BIN)/pytest tests/unit $(ARGS)

# Apart from `test`, which sets itself up: conda-forge has no promtool.
test-alerts: $(VENV)/.dev
	@command -v promtool >/dev/null || { echo "promtool is not on PATH; install Prometheus, which has it" >&2; exit 1; }
	$(BIN)/pytest -m promtool tests/integration/test_chart_alerts.py $(ARGS)

# Needs Chromium on PATH, or in CHROMIUM.
test-browser: $(VENV)/.dev $(VENV)/.browser
	$(BIN)/pytest -m browser tests/browser $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(VENV)/.dev
	$(BIN)/python -m tests.benchmarks $(ARGS)

soak: $(VENV)/.dev
	$(BIN)/python -m tests.simulation.soak $(ARGS)

mutants: $(VENV)/.dev
	$(BIN)/python -m tests.simulation.mutants $(ARGS)

churn: $(VENV)/.dev
	$(BIN)/python -m tests.benchmarks.churn $(ARGS)

clean:
	rm -rf $(VENV) build dist *.egg-info

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "mcm needs Python 3.11 or newer; set PYTHON")'
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra, so that the demo does not wait for the other clouds' SDKs.
$(VENV)/.testing $(VENV)/.dev $(VENV)/.browser: $(VENV)/.%: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@
