# Every target does its own set-up. ARGS goes to pytest, the benchmarks or the chaos run.

BIN := .venv/bin
PYTEST := -m pytest -n 4 $(ARGS) # tests mostly wait, so there are more workers than cores
ORDINARY := $(PYTEST) -m "not slow"
JOBS := tests/locks tests/messages tests/cron
PINS := pyproject.toml constraints.txt

# Where scripts/get-redis puts a server if PATH has none.
export PATH := $(PATH):$(CURDIR)/.cache/bin

.PHONY: demo test lint test-all test-slow test-sentinel test-cluster test-oldest test-newest bench chaos docs server
.NOTPARALLEL:

demo: .venv/.installed server
	@$(BIN)/latchwork demo

test: lint server
	$(BIN)/python $(ORDINARY)

lint: .venv/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

test-all: test-slow test-sentinel test-cluster test-oldest test-newest

test-slow: .venv/.installed-release server
	@scripts/get-chromium
	$(BIN)/python $(PYTEST) -m slow

test-sentinel test-cluster: test-%: .venv/.installed-dev server
	$(BIN)/python $(ORDINARY) --topology $* $(JOBS)

# Python 3.12, with the oldest redis-py.
test-oldest: .venv-3.12/.installed-dev server
	.venv-3.12/bin/python $(ORDINARY)

# Python 3.13, with a server of version 8, which `local` finds too.
test-newest: .venv-3.13/.installed-dev server
	@scripts/get-server-8
	PATH="$$PWD/.cache/server-8/bin:$$PATH" .venv-3.13/bin/python $(ORDINARY)

bench: .venv/.installed-dev server
	$(BIN)/python -m benchmarks $(ARGS)

chaos: .venv/.installed-dev server
	$(BIN)/python -m chaos $(ARGS)

docs: .venv/.installed-release
	$(BIN)/mkdocs build --strict

server:
	@scripts/get-redis

INSTALL = $(@D)/bin/python -m pip install --quiet --disable-pip-version-check

.venv/.installed: $(PINS)
	@scripts/make-venv $(@D)
	$(INSTALL) -c constraints.txt -e .
	@touch $@

.venv/.installed-dev: $(PINS)
	@scripts/make-venv $(@D)
	$(INSTALL) -c constraints.txt -e ".[dev]"
	@touch $@ $(@D)/.installed

.venv/.installed-release: .venv/.installed-dev
	$(INSTALL) -c constraints.txt -e ".[dev,release]"
	@touch $@

.venv-3.12/.installed-dev: $(PINS)
	@scripts/make-venv $(@D) 3.12
	sed 's/^redis==.*/redis==6.4.0/' constraints.txt > $(@D)/constraints.txt
	$(INSTALL) -c $(@D)/constraints.txt -e ".[dev]"
	@touch $@

.venv-3.13/.installed-dev: $(PINS)
	@scripts/make-venv $(@D) 3.13
	$(INSTALL) -c constraints.txt -e ".[dev]"
	@touch $@
