# Each target does its own set-up. ARGS goes to the command: make pytest ARGS="-k signal"

VENV ?= .venv
PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)
PYTHONS ?= 3.11 3.12 3.13 3.14
PARTITIONS ?= 4
SERVERS ?= redis7.2.4 redis8 valkey

BIN := $(VENV)/bin
UV := .tools/uv/bin/uv
MINIMUM_TESTS := tests/web tests/telemetry tests/testing tests/contrib tests/model \
	tests/cli/test_processes.py::test_dev_reloads_keeps_its_data_and_leaves_nothing_running \
	tests/worker/test_worker.py::test_a_worker_runs_on_other_loops_and_off_the_main_thread
# The part of test-partitions that `make test` has time for.
PARTITIONS_SLICE := tests/runtime/test_signals.py tests/compose/test_children.py \
	tests/compose/test_triggers.py tests/compose/test_limits.py
# The tests start hundreds of processes, each of which would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE
export PATH := $(PATH):$(CURDIR)/.tools/redis/bin:$(CURDIR)/.tools/postgres/bin

.PHONY: demo setup test test-full quick-checks lint docs docs-serve pytest test-partitions chaos bench test-servers test-pythons test-minimums servers pythons redis-server luacheck chromium postgres
.NOTPARALLEL:

demo: $(VENV)/.core redis-server
	$(BIN)/rdurable demo

test: setup quick-checks pytest

# Also the tests and the sizes that take too long for `make test`, and then all on several partitions.
test-full:
	FULL_SIZE=1 $(MAKE) test
	$(MAKE) test-partitions

# The lint keeps one core busy, so the manual and the slice of partitions go beside it.
quick-checks: $(VENV)/.test $(VENV)/.docs
	$(MAKE) lint & lint=$$!; \
		$(MAKE) docs && $(MAKE) test-partitions ARGS="$(PARTITIONS_SLICE) -k 'not parked'"; \
		others=$$?; wait $$lint && exit $$others

lint: $(VENV)/.test luacheck
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	if command -v luacheck >/dev/null; then luacheck --quiet lua; fi
	$(BIN)/python -m tests.lua_lint
	$(BIN)/lint-imports

docs: $(VENV)/.docs
	rm -rf .site/pages
	mkdir -p .site/pages
	cp -R README.md CONTRIBUTING.md docs examples .site/pages
	@# In a table's code, GitHub needs a backslash before a bar, and the site would show it.
	sed '/^|/s/\\|/|/g' docs/storage.md > .site/pages/docs/storage.md
	$(BIN)/zensical build --strict --clean
	@# Zensical does not check the links to the examples.
	grep -ohE '\]\((\.\./)?examples/[^)#]*' README.md CONTRIBUTING.md docs/*.md | sed -E 's|^..(\.\./)?||' | xargs ls -d >/dev/null

docs-serve: docs
	$(BIN)/python -m http.server --bind 127.0.0.1 --directory .site/html 8001

pytest: $(VENV)/.test redis-server chromium postgres
	$(BIN)/pytest -n 4 --dist worksteal $(ARGS)

# Every engine of the tests inherits the number, also on the servers and in the processes that they start.
test-partitions:
	RDURABLE_PARTITIONS=$(PARTITIONS) $(MAKE) pytest

chaos: $(VENV)/.test redis-server
	$(BIN)/python -m tests.chaos $(ARGS)

bench: $(VENV)/.test redis-server
	$(BIN)/python -m bench $(ARGS)

# The tests start the first redis-server on PATH.
test-servers: servers
	set -e; for server in $(SERVERS); do \
		.tools/$$server/bin/redis-server --version; \
		PATH="$(CURDIR)/.tools/$$server/bin:$$PATH" $(MAKE) pytest; \
	done

test-pythons: pythons
	set -e; for version in $(PYTHONS); do $(MAKE) pytest VENV=.tools/venv$$version; done

# The oldest version of each dependency that pyproject.toml allows, then the plugin beside old pytests.
test-minimums: $(UV) redis-server
	$(UV) venv --quiet --clear --python $(PYTHON) .tools/minimums
	$(UV) pip install --quiet --python .tools/minimums --resolution lowest-direct \
		--requirements pyproject.toml --extra test --editable .
	.tools/minimums/bin/pytest -n 3 $(or $(ARGS),$(MINIMUM_TESTS))
	.ci/pytests $(UV) $(PYTHON) .tools/pytests

# Set-up

# All that the tests need, with Python's packages and the system's installed side by side.
setup:
	@$(MAKE) --no-print-directory --silent $(VENV)/.test & packages=$$!; \
		.ci/install redis-server luacheck chromium postgres; programs=$$?; wait $$packages && exit $$programs

$(BIN)/python:
	$(or $(PYTHON),$(error rdurable needs Python 3.11 or later on PATH)) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	@touch $@

# uv installs these 150 packages a minute sooner than pip.
$(VENV)/.test: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[docs,test,test-mcp]'
	@touch $@ $(VENV)/.core $(VENV)/.docs

$(VENV)/.docs: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[docs]'
	@touch $@ $(VENV)/.core

redis-server luacheck chromium postgres:
	@.ci/install $@

servers: $(SERVERS:%=.tools/%/bin/redis-server)

.tools/redis%/bin/redis-server:
	@.ci/install conda-forge .tools/redis$* redis-server=$*

.tools/valkey/bin/redis-server:
	@.ci/install conda-forge .tools/valkey valkey-server
	ln -sf valkey-server $@

$(UV):
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/python -m pip install --quiet --disable-pip-version-check uv

pythons: $(PYTHONS:%=.tools/python%/bin/python)
	set -e; for version in $(PYTHONS); do \
		$(MAKE) .tools/venv$$version/.test VENV=.tools/venv$$version PYTHON=.tools/python$$version/bin/python; \
	done

.tools/python%/bin/python:
	@.ci/install conda-forge .tools/python$* python=$*
