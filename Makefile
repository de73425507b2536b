# Every target builds what it needs in .venv, so each one works alone in a fresh clone.

PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := $(BIN)/python -m pytest -n 3 --dist worksteal
export PATH := $(CURDIR)/$(BIN):$(CURDIR)/.tools/bin:$(PATH)

.PHONY: help demo test test-slow lint format bench clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-9s %s\n", $$1, $$2 }' Makefile

demo: .venv/.demo ## Pack, upload, verify and train, against an S3 server on this machine
	$(BIN)/python -m tools.demo

test: .venv/.dev ## Run the tests; ARGS goes to pytest
	$(PYTEST) -m 'not slow' $(ARGS)

test-slow: .venv/.dev ## Run the rest: trainers, clusters, a kill at every write, the manual's code
	$(PYTEST) -m slow $(ARGS)

lint: .venv/.dev ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.dev ## Format the code
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

bench: .venv/.dev ## Install the peers and measure shardkit beside them; ARGS names subjects
	tools/install_minio.sh
	$(BIN)/python -m benchmarks $(ARGS)

clean: ## Remove everything that the other targets made
	rm -rf .venv .tools .bench build dist .*_cache .hypothesis

.venv/.pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("shardkit needs Python 3.11 or newer. Name one, as in: make demo PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(INSTALL) 'pip>=25.1'
	@touch $@

.venv/.demo: .venv/.pip pyproject.toml constraints.txt
	$(INSTALL) --editable '.[torch]' --group demo
	@touch $@

.venv/.dev: .venv/.pip pyproject.toml constraints.txt
	$(INSTALL) --editable '.[all]' --group dev
	@touch $@ .venv/.demo
