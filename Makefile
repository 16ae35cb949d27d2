# Every target does its own set-up. ARGS goes to pytest, the benchmarks, the chaos run or the soak.

BIN := .venv/bin
PYTEST := -m pytest -n 4 $(ARGS) # tests mostly wait, so there are more workers than cores
ORDINARY := $(PYTEST) -m "not slow"
STRICT := -W error -W 'ignore:Using `httpx` with' # Starlette's test client would rather have another package
JOBS := tests/locks tests/messages tests/cron
PINS := pyproject.toml constraints.txt

# Where scripts/get-redis puts a server if PATH has none.
export PATH := $(PATH):$(CURDIR)/.cache/bin

.PHONY: demo test lint test-all test-slow test-sentinel test-cluster test-oldest test-newest model bench chaos soak docs server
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

test-all: model test-slow test-sentinel test-cluster test-oldest test-newest

test-slow: .venv/.installed-release server
	@scripts/get-chromium
	@scripts/get-faketime
	@scripts/get-postgres
	$(BIN)/python $(PYTEST) -m slow

test-sentinel test-cluster: test-%: .venv/.installed-dev server
	$(BIN)/python $(ORDINARY) --topology $* $(JOBS)

# Python 3.12, with the lowest version of every dependency that pyproject.toml allows.
test-oldest: .venv-3.12/.installed-test server
	.venv-3.12/bin/python $(ORDINARY)

# Python 3.14 with warnings as errors, and a server of version 9, which `local` finds too.
test-newest: .venv-3.14/.installed-test server
	@scripts/get-server-9
	PATH="$$PWD/.cache/server-9/bin:$$PATH" .venv-3.14/bin/python $(ORDINARY) $(STRICT)

model:
	model/check $(ARGS)

# Every side runs on Python 3.12, the oldest that all the peers support.
bench: .venv-bench/.installed-bench server
	@scripts/get-postgres
	.venv-bench/bin/python -m benchmarks $(ARGS)

chaos: .venv/.installed-dev server
	$(BIN)/python -m chaos $(ARGS)

soak: .venv/.installed-dev server
	$(BIN)/python -m chaos.soak $(ARGS)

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

.venv-3.12/.installed-test: $(PINS)
	@scripts/make-venv $(@D) 3.12
	$(@D)/bin/python scripts/lowest-versions.py > $(@D)/constraints.txt
	$(INSTALL) -c $(@D)/constraints.txt -e ".[test]"
	@touch $@

.venv-3.14/.installed-test: $(PINS)
	@scripts/make-venv $(@D) 3.14
	$(INSTALL) -c constraints.txt -e ".[test]"
	@touch $@

.venv-bench/.installed-bench: $(PINS)
	@scripts/make-venv $(@D) 3.12
	$(INSTALL) -c constraints.txt -e ".[sqlalchemy]" "psycopg[binary]"
	@touch $@
