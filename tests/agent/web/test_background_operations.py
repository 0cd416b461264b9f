"""Commands that the console runs in the background."""

import threading

import pytest

from agent.web.console.background_operations import OperationRunner
from birads.errors import ConflictError
from tests.support.daemons import eventually, free_port


def _start(runner, key, *arguments, **options):
    runner.start(key, arguments, title=key, page="/console/", by="user ada", **options)


def _ended(runner, key):
    eventually(lambda: not runner.get(key).is_running)
    return runner.get(key)


def test_an_operation_is_audited_as_its_operator_and_its_outcome_is_not_kept_for_long(
    site, monkeypatch
):
    runner, ended = OperationRunner(site), threading.Event()
    _start(runner, "accept", "policy", "accept", on_end=ended.set)
    assert (_ended(runner, "accept").has_succeeded, ended.is_set()) == (True, True)
    assert site.approvals.acceptance().accepted_by == "user ada"
    monkeypatch.setattr("agent.web.console.background_operations._KEEP_SECONDS", -1)
    assert runner.all() == []


def test_a_running_operation_is_not_started_twice_and_ends_with_a_cause(site, monkeypatch):
    site.settings_file.change({"dicom.port": free_port(), "http.port": free_port()})
    runner = OperationRunner(site)
    _start(runner, "endless", "serve")
    try:
        with pytest.raises(ConflictError, match="still running: endless, started by user ada"):
            _start(runner, "endless", "status")
        monkeypatch.setattr("agent.web.console.background_operations.MAX_RUNNING", 1)
        with pytest.raises(ConflictError, match="running already"):
            _start(runner, "another", "status")
        after_restart = OperationRunner(site).get("endless")
        assert "daemon stopped" in after_restart.error.problem
    finally:
        runner.stop(runner.get("endless"), "user bea")
    assert _ended(runner, "endless").error.problem == "It was stopped by user bea."
    assert OperationRunner(site).all() == []
    runner.dismiss(runner.get("endless"))
    assert runner.all() == []
