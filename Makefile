PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test test-quick test-slow lint neural benchmark-peers

setup: .venv/ready

.venv/ready: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.txt
	$(BIN)/pip install --quiet --no-deps --editable .
	$(BIN)/python -m yeanay.commands.prepare
	touch $@

demo: setup
	$(BIN)/yeanay demo

test: setup
	$(BIN)/pytest -m "not slow"

test-quick: setup
	$(BIN)/pytest -m "not slow and not spark"

# A standalone cluster, a Spark Connect server, runs that are killed, long histories, and what earlier releases stored.
test-slow: setup
	$(BIN)/pytest -m slow

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

neural: setup
	$(BIN)/pip install --quiet --constraint requirements.txt torch==2.16.0

benchmark-peers: setup
	$(BIN)/pip install --quiet --constraint requirements.txt --requirement benchmarks/requirements.txt
	$(BIN)/pip install --quiet --no-build-isolation --no-use-pep517 lightfm==1.17  # Its setup.py fails in isolation.
