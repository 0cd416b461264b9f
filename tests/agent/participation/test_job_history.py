"""A job's state and history come from what the site recorded, whatever its settings are now."""

from datetime import timedelta

import pytest

from agent.health.status import read_site_status
from agent.participation.job_approval import accept_policy, find_job_approval
from agent.participation.job_history import read_messages
from federation.protocol import OutputKind
from tests.support.asking import JOB, ask, grow
from tests.support.daemons import densa_in_process, densa_json


@pytest.fixture
def member(site):
    site.settings_file.change({"policy.min_cohort": 2})
    accept_policy(site, "test")
    grow(site, 4)
    return site


def _job(site):
    return find_job_approval(site, JOB.hash)


def test_a_finished_job_does_not_wait_and_declining_it_does_not_hide_what_left(member):
    home = ("--home", member.home)
    ask(member, OutputKind.FEATURE_SUMS)
    ask(member, OutputKind.RECEIPT)
    member.settings_file.change({"policy.approval": "manual"})
    (listed,) = densa_json("jobs", "list", *home)
    assert (listed["state"], listed["decision"]) == ("automatic", "Approved automatically")
    assert "took part in 1 run, and sent 1 message" in listed["outcome"]
    assert "does not take back" in densa_in_process("jobs", "decline", JOB.hash, *home).stdout
    shown = densa_in_process("jobs", "show", JOB.hash[:6], *home).stdout
    assert "after statistics had left" in shown
    order = [shown.rindex(each) for each in ("Took part in run", "1 ended", "Declined by")]
    assert order == sorted(order)


def test_a_job_waits_only_while_the_coordinator_asks_for_it(member, monkeypatch):
    member.settings_file.change({"policy.approval": "manual"})
    ask(member, number=0)
    assert _job(member).state == "waiting"
    ask(member, OutputKind.RECEIPT, number=0)
    assert (_job(member).state, "stopped it" in _job(member).outcome) == ("lapsed", True)
    ask(member, number=0)
    assert _job(member).state == "waiting", "it was resumed"
    monkeypatch.setattr("agent.participation.job_approval._LAPSES_BEFORE_RUN", timedelta(0))
    assert (_job(member).state, "has not asked" in _job(member).outcome) == ("lapsed", True)
    ask(member, number=1)
    assert _job(member).state == "waiting", "its next round may still come"
    member.settings_file.change({"policy.approval": "automatic"})
    ask(member, number=1)
    assert _job(member).state == "automatic"


def test_a_site_that_only_evaluates_is_asked_to_approve_before_its_scores_are_due(member):
    member.settings_file.change({"policy.approval": "manual", "policy.trains": False})
    ask(member, number=0)
    assert (_job(member).state, "only evaluate" in _job(member).outlook) == ("waiting", True)
    ask(member, OutputKind.RECEIPT)
    assert _job(member).state == "lapsed"


def test_repeated_messages_are_one_row_and_paging_loses_none(member, monkeypatch):
    member.settings_file.change({"policy.approval": "manual"})
    for number in (0, 0, 0, 1, 2, 2, 3, 0):
        ask(member, number=number)
    monkeypatch.setattr("agent.participation.job_history._MAX_ROWS", 2)
    before, counts = 2**62, []
    while before:
        page = read_messages(member.audit, before, JOB.hash)
        before, counts = page.older, counts + [row.count for row in page.rows]
    assert counts == [1, 1, 2, 1, 3]
    assert read_messages(member.audit, 2**62, "another").rows == []
    assert read_site_status(member).sent["refusal"].messages == sum(counts)
