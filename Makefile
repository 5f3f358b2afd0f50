PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint install test-agents test-model test-projects chaos bench simulate replay replay-routing screenshot examples docs

demo: install
	$(BIN)/cockpit demo

test: install
	$(BIN)/pytest -q -n auto

docs: install
	$(BIN)/python docs/generate.py

# The long runs. Each takes its options in ARGS.
test-agents: install
	$(BIN)/python tests/agents/run.py $(ARGS)

test-model: install
	$(BIN)/python tests/model/run.py $(ARGS)

test-projects: install
	$(BIN)/python tests/projects/run.py $(ARGS)

chaos: install
	$(BIN)/python tests/chaos/run.py $(ARGS)

bench: install
	$(BIN)/python benchmarks/run.py $(ARGS)

simulate: install
	$(BIN)/python benchmarks/routing.py $(ARGS)

replay: install
	$(BIN)/python benchmarks/replay.py "$(or $(REPOSITORY),$(error Set REPOSITORY to the path of a git repository))" $(ARGS)

replay-routing: install
	$(BIN)/python benchmarks/routing_replay.py $(ARGS)

examples: install
	$(BIN)/python examples/run.py $(ARGS)

screenshot: install
	$(BIN)/python benchmarks/screenshot.py $(ARGS)

# mypy and import-linter cannot follow the mapping of screens/ and themes/, so they get a copy in the installed shape.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	stage=$$(mkdir -p build && mktemp -d build/stage.XXXXXX) && trap 'rm -rf "$(CURDIR)/'$$stage'"' EXIT \
	&& cp -R cockpit_tui pyproject.toml $$stage && cp -R screens themes $$stage/cockpit_tui && cd $$stage \
	&& ../../$(BIN)/mypy --cache-dir ../mypy cockpit_tui && ../../$(BIN)/lint-imports --no-cache

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
