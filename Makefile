PYTHON ?= python3.11
BIN := .venv/bin
INSTALLED := .venv/.installed
PINNED := --constraint constraints.txt
PIP_INSTALL := $(BIN)/pip install --disable-pip-version-check $(PINNED) $(PIP_ARGS)

# RHEL 9's, the oldest that Densa runs on.
OLD_SQLITE := 3.34
OLD_SQLITE_LIBRARY := .venv/sqlite-$(OLD_SQLITE)/lib/libsqlite3.so.0
STORE_TESTS := tests/store tests/agent/labels tests/agent/privacy/test_erasure.py \
	tests/agent/backup/test_backup.py tests/agent/health/test_monitor.py \
	tests/agent/participation/test_membership.py tests/project/test_stored_formats.py \
	$(patsubst %,tests/agent/delivery/test_%.py,outbox corrections wrong_patient)

.PHONY: install install-with-uv demo test test-faults test-slow test-old-sqlite test-container pytest lint docs gpu-check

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

# One worker runs a whole file, in the order of tests/conftest.py, so its fixtures are made once.
BY_FILE = --dist loadfile --no-loadscope-reorder

# The quick tests and the fault tests often wait, so they have more workers than the two cores.
pytest: $(INSTALLED)
	$(BIN)/pytest --numprocesses 3 $(BY_FILE) $(ARGS)

test-faults: $(INSTALLED)
	$(BIN)/pytest --numprocesses 4 $(BY_FILE) -m faults $(ARGS)

test-slow: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 $(BY_FILE) -m slow $(ARGS)

# As root. The tests get a network with only loopback, where the example's own ports are free.
# Orthanc resolves no name on a host whose only address is 127.0.0.1.
test-container: BASE ?= debian:12-slim
test-container: BUILD = buildah build --layers --format docker --isolation chroot \
	--build-arg BASE=$(BASE) $(BUILD_ARGS)
test-container: $(INSTALLED)
	$(BUILD) --tag localhost/densa-test .
	$(BUILD) --tag localhost/densa-test-orthanc installers/container/orthanc
	unshare --net sh -c 'ip link set lo up && ip address add 127.0.0.2/8 dev lo && \
		$(BIN)/pytest -m container tests/project/test_container_image.py $(ARGS)'

# Python's module may need functions that the old library lacks, though Densa calls none of them.
# So the host's library is loaded too, behind it.
test-old-sqlite: $(INSTALLED) $(OLD_SQLITE_LIBRARY)
	module=$$($(BIN)/python -c 'import _sqlite3; print(_sqlite3.__file__)') && \
	host=$$(ldd "$$module" | awk '/libsqlite3/ { print $$3 }') && \
	LD_PRELOAD="$(abspath $(OLD_SQLITE_LIBRARY)) $$host" DENSA_TEST_SQLITE=$(OLD_SQLITE) \
	$(BIN)/pytest --numprocesses 2 $(STORE_TESTS) $(ARGS)

$(OLD_SQLITE_LIBRARY): | $(INSTALLED)
	micromamba create --yes --quiet --prefix $(abspath $(@D)/..) --no-deps \
		--override-channels --channel conda-forge sqlite=$(OLD_SQLITE)

# It installs nothing, since a GPU host may be borrowed and offline. Without .venv it uses python3.
gpu-check: PYTHON = $(if $(wildcard $(INSTALLED)),$(BIN)/python,python3)
gpu-check:
	$(PYTHON) -m benchmarks.gpu.check $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	shellcheck .ci/run installers/*.sh

docs: $(INSTALLED)
	$(BIN)/python -m dicom_bridge.conformance docs/conformance.md
	$(BIN)/python -m agent.reference_docs docs/reference
	$(BIN)/python -m benchmarks.gpu.presets

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP_INSTALL) --editable '.[dev]'
	touch $@
