PYTHON ?= python3.11
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test test-faults test-slow pytest lint docs

install: $(INSTALLED)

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
	$(BIN)/pip install --disable-pip-version-check --constraint constraints.txt $(PIP_ARGS) --editable '.[dev]'
	touch $@
