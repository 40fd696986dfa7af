PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test test-quick test-slow lint neural benchmark-peers s3-jars test-oldest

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

# A standalone cluster, a Spark Connect server, an S3 server, runs that are killed, long histories, and what earlier releases stored.
test-slow: setup
	$(BIN)/pytest -m slow

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

neural: setup
	$(BIN)/pip install --quiet --constraint requirements.txt torch==2.16.0

# What Spark needs to reach S3, for the slow suite. It takes Maven.
s3-jars: setup
	for jar in org.apache.hadoop:hadoop-aws:3.5.0 software.amazon.awssdk:bundle:2.35.4 \
		software.amazon.s3.analyticsaccelerator:analyticsaccelerator-s3:1.3.1; do \
		mvn --quiet --batch-mode dependency:copy -Dartifact=$$jar -DoutputDirectory=.venv/s3-jars || exit; done

# Two nights, a rollback and an erasure on the oldest supported libraries. It takes Python 3.11 and Java 17.
test-oldest:
	python3.11 -m venv .venv-oldest
	.venv-oldest/bin/pip install --quiet --requirement requirements-oldest.txt .
	.venv-oldest/bin/python tests/smoke.py

benchmark-peers: setup
	$(BIN)/pip install --quiet --constraint requirements.txt --requirement benchmarks/requirements.txt
	$(BIN)/pip install --quiet --no-build-isolation --no-use-pep517 lightfm==1.17  # Its setup.py fails in isolation.
