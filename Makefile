VERSION := $(strip $(shell cat .python-version))
BIN := .venv/bin
INSTALLED := .venv/installed-$(VERSION)
IS_RIGHT_VERSION := -c 'import sys; sys.exit("%d.%d" % sys.version_info[:2] != "$(VERSION)")'

# The first of these that is the right Python builds .venv. `make PYTHON=...` names another.
CANDIDATES = python$(VERSION) python3 python "$$(uv python find --system $(VERSION) 2>/dev/null)"
PYTHON ?= $(shell for name in $(CANDIDATES); do \
	"$$name" $(IS_RIGHT_VERSION) 2>/dev/null && echo "$$name" && break; done)

.PHONY: demo test lint bench gpu-check

demo: $(INSTALLED)
	$(BIN)/augtune run --out sweeps/demo

test: $(INSTALLED)
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

bench: $(INSTALLED)
	$(BIN)/python -m tests.benchmarks $(ARGS)

# Installs nothing. It uses .venv if that is ready, and otherwise the python3 on the path, since a
# GPU image often has its own torch. `make gpu-check GPU_PYTHON=...` names another.
GPU_PYTHON ?= $(if $(wildcard $(INSTALLED)),$(BIN)/python,python3)

gpu-check:
	$(GPU_PYTHON) -m tests.gpu $(ARGS)

.venv/made-by-$(VERSION):
	@"$(PYTHON)" $(IS_RIGHT_VERSION) 2>/dev/null || { \
	  echo "augtune needs Python $(VERSION), the newest that Ray is built for, and none was found."; \
	  echo "Install it (from python.org, or with 'uv python install $(VERSION)'),"; \
	  echo "or name it: make PYTHON=/path/to/python$(VERSION)"; exit 1; } >&2
	"$(PYTHON)" -m venv --clear .venv
	@touch $@

$(INSTALLED): .venv/made-by-$(VERSION) pyproject.toml constraints.txt
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@
