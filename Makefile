PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
# A command to run the tests and benchmarks under, such as one that cuts off the network.
ISOLATE ?= $(wildcard ../shared/tools/loopback-only)

.PHONY: demo install test test-slow lint wheel-check bench

demo: $(READY)
	$(BIN)/fl-fair run

install: $(READY)

test: $(READY)
	$(ISOLATE) $(BIN)/pytest --numprocesses 2 --dist loadfile $(TESTS)

# Real clusters and deployments, for changes to fl_fair/federation or docs/deployment.md.
test-slow: $(READY)
	$(ISOLATE) $(BIN)/pytest tests/deployment/slow_checks.py $(TESTS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel-check: $(READY)
	.ci/wheel-check $(VENV)

bench: $(READY)
	$(ISOLATE) $(BIN)/python -m benchmarks

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
# The tests compare with the real FairTorch, whose own requirements would downgrade torch.
	$(BIN)/pip install --quiet --no-deps fairtorch==0.1.2
	touch $@
