PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-oldest lint bench check-gpu

demo: .venv/installed-examples
	$(BIN)/python examples/linear_regression.py
	$(BIN)/python examples/learning_rate_sweep.py
	$(BIN)/python examples/shapes.py
	$(BIN)/tensorboard --logdir runs

test: .venv/installed-test
	$(BIN)/python -m pytest

# Holds each library to the release series of its lower bound in setup.cfg.
test-oldest:
	test -x .venv-oldest/bin/python || $(PYTHON) -m venv .venv-oldest
	sed -n 's/^ *\([A-Za-z0-9_-]*\)>=\([0-9.]*\)$$/\1==\2.*/p' setup.cfg > .venv-oldest/constraints.txt
	.venv-oldest/bin/python -m pip install -c .venv-oldest/constraints.txt -e ".[test]"
	.venv-oldest/bin/python -m pytest

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks $(ONLY)

check-gpu: .venv/installed-examples
	$(BIN)/python -m benchmarks.check_gpu

.venv/installed-%: setup.cfg
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -e ".[$*]"
	touch $@
