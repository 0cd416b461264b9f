"""What the console and `densa status` say about the task that a site is working on."""

import pytest

from agent.daemon.http import serve_http
from agent.home.state_keys import CURRENT_TASK, CurrentTask
from agent.participation.enrollment import join_federation
from agent.web.app import create_app
from enrollment.scopes import Role
from store import lock
from store.database import timestamp
from tests.support.browser import PASSWORD, Visitor
from tests.support.daemons import densa_in_process, free_port
from tests.support.local_federation import hospitals, tiny, train


@pytest.mark.slow
def test_only_a_job_with_rounds_is_said_to_be_in_one(gateway, site, decoders):
    join_federation(site, gateway.invite("north"))
    site.users.add("operator", Role.OPERATOR, PASSWORD)
    server = serve_http(create_app(site, decoders), "127.0.0.1", port := free_port(), None, "")
    with lock.exclusive(site.lock), server:
        operator = Visitor(port, "operator")
        for turn, rounds in ((0, 0), (0, 3), (1, 3)):
            task = CurrentTask(
                name="autumn", round=turn, rounds=rounds, wants="metrics", since=timestamp()
            )
            site.shared_state.set(CURRENT_TASK, task)
            status = densa_in_process("status", "--home", site.home).stdout
            for text in (status, operator.get("federation").text):
                assert "autumn" in text
                assert (f"round {turn} of {rounds}" in text) == bool(turn)


@pytest.mark.slow
def test_a_job_without_rounds_does_not_count_them_at_the_coordinator(tmp_path):
    notes = []
    train(tiny(rounds=0), hospitals(tmp_path, "north"), tmp_path / "job", notes.append)
    (first,) = (each for each in notes if each.startswith("Round"))
    assert first.startswith("Round 0 (closed form): validation loss")
