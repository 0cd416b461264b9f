PYTHON ?= python3.11
BIN := .venv/bin
INSTALLED := .venv/.installed
PINNED := --constraint constraints.txt
PIP_INSTALL := $(BIN)/pip install --disable-pip-version-check $(PINNED) $(PIP_ARGS)

.PHONY: install install-with-uv demo test test-faults test-slow pytest lint docs

install: $(INSTALLED)

# The same environment in a third of the time. uv does not read pip's settings, such as a mirror.
install-with-uv:
	$(PYTHON) -m venv .venv
	$(PIP_INSTALL) uv
	$(BIN)/uv pip install --no-cache --quiet --python $(BIN)/python $(PINNED) --editable '.[dev]'
	touch $(INSTALLED)

demo: $(INSTALLED)
	$(BIN)/densa demo $(ARGS)

test: lint pytest

pytest: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(ARGS)

test-faults: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 -m faults $(ARGS)

test-slow: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 -m slow $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	shellcheck .ci/run installers/*.sh

docs: $(INSTALLED)
	$(BIN)/python -m dicom_bridge.conformance docs/conformance.md
	$(BIN)/python -m agent.reference docs/reference

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP_INSTALL) --editable '.[dev]'
	touch $@
