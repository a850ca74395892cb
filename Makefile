PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
# A command to run the tests and benchmarks under, such as one that cuts off the network.
ISOLATE ?= $(wildcard ../shared/tools/loopback-only)
# A folder of real data that may not be shipped, in acs/, bank/, compas/ and heart/. Its tests skip without it.
export FL_FAIR_DATA ?= $(abspath $(wildcard ../shared/data))

.PHONY: demo install test test-quick test-slow lint wheel-check skinny-check docs bench

demo: $(READY)
	$(BIN)/fl-fair run

install: $(READY)

# TESTS="-m 'not processes'" leaves out the tests that start Ray or Flower.
test: $(READY)
	$(ISOLATE) $(BIN)/pytest --numprocesses 2 --dist loadfile $(TESTS)

# The lower layers.
test-quick:
	$(MAKE) test TESTS="$(addprefix tests/,core tables counts analysis rules)"

# The checks that take too long for `make test`, such as real clusters and deployments.
test-slow: $(READY)
	$(ISOLATE) $(BIN)/pytest $(wildcard tests/*/slow_checks.py) $(TESTS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel-check: $(READY)
	ISOLATE=$(abspath $(ISOLATE)) .ci/wheel-check $(VENV)

skinny-check: $(READY)
	ISOLATE=$(abspath $(ISOLATE)) .ci/skinny-check $(VENV)

docs: $(READY)
	$(BIN)/python tests/docs/options.py > docs/options.md

bench: $(READY)
	$(BIN)/python -m benchmarks.pfl_environment
	$(ISOLATE) $(BIN)/python -m benchmarks

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
# The tests compare with the real FairTorch, whose own requirements would downgrade torch.
	$(BIN)/pip install --quiet --no-deps fairtorch==0.1.2
# They also use real partitioners, and datasets would downgrade fsspec.
	$(BIN)/pip install --quiet --no-deps flwr-datasets==0.6.1 datasets==4.8.5
	touch $@
