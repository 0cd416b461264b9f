"""A site's own rules, through the real client and gate."""

from datetime import datetime, time, timedelta

import numpy as np
import pytest

from agent.participation.job_approval import (
    accept_policy,
    list_job_approvals,
    policy_acceptance_problem,
)
from agent.privacy import erasure
from agent.privacy.research_opt_out import opt_out_patient
from birads.errors import InputError
from birads.split import Split
from coordinator.evaluated_models import evaluation_job
from federation.job_keys import EvaluatedModel
from federation.protocol import OutputKind, Task
from federation.refusals import TaskRefusal
from store.site.pictures import picture_path
from tests.support.asking import JOB, ask, grow
from tests.support.daemons import densa_in_process, densa_json
from tests.support.local_federation import tiny
from tests.support.ris import label


def _sums(site, number):
    return ask(site, OutputKind.FEATURE_SUMS, number=number)


@pytest.fixture
def member(site):
    site.settings_file.change({"policy.min_cohort": 2})
    accept_policy(site, "test")
    grow(site, 20)
    return site


def test_nothing_leaves_until_the_policy_is_accepted_nor_after_it_is_loosened(site):
    home = ("--home", site.home)
    grow(site, 30)
    assert ask(site) is TaskRefusal.NOT_ACCEPTED
    densa_in_process("policy", "accept", "--by", "Privacy Officer", *home)
    site.settings_file.change({"policy.outputs": ["feature_sums", "histogram"], "policy.cores": 1})
    assert ask(site) == 30
    assert (
        "policy accept"
        in densa_in_process("config", "set", "policy.share_head", "true", *home).stderr
    )
    assert ask(site) is TaskRefusal.NOT_ACCEPTED
    assert "policy.share_head" in policy_acceptance_problem(site)
    report = densa_json("policy", "report", *home)
    leaving = [line.partition(":")[0] for line in next(iter(report["leaves"].values()))]
    assert ("feature_sums" in leaving, "weights" in leaving, report["accepted"]) == (1, 0, 0)


@pytest.mark.parametrize(
    ("rule", "refusal"),
    [
        ({"architectures": ["ResNet50"]}, TaskRefusal.ARCHITECTURE_FORBIDDEN),
        ({"strategies": ["fedprox"]}, TaskRefusal.STRATEGY_FORBIDDEN),
        ({"outputs": ["metrics"]}, TaskRefusal.NOT_PERMITTED),
        ({"max_rounds": 1}, TaskRefusal.TOO_LONG),
        ({"max_job_hours": 2}, TaskRefusal.TOO_LONG),
        ({"min_cohort": 21}, TaskRefusal.TOO_FEW_PATIENTS),
        ({"architectures": ["resnet18"], "strategies": ["FedAvg"]}, 20),
    ],
)
def test_a_job_outside_the_policy_is_declined_with_the_reason(member, rule, refusal):
    member.settings_file.change({f"policy.{key}": value for key, value in rule.items()})
    assert ask(member) == refusal
    assert list_job_approvals(member)[0].refusal == getattr(refusal, "cause", None)


def test_rounds_begin_only_within_the_training_hours(member):
    def hours(start, end):
        span = (f"{datetime.now() + timedelta(hours=each):%H:%M}" for each in (start, end))
        member.settings_file.change({"policy.hours": "-".join(span)})

    hours(1, 2)
    assert (ask(member, OutputKind.WEIGHTS), ask(member, OutputKind.HISTOGRAM)) == (
        TaskRefusal.OFF_HOURS,
        20,
    )
    hours(-1, 1)
    assert ask(member, OutputKind.WEIGHTS) == 20


def test_an_evaluation_runs_at_any_hour_and_the_report_says_so(site):
    site.settings_file.change({"policy.hours": "19:00-06:00"})
    job = evaluation_job([EvaluatedModel(id="0" * 16, name="r1", architectures=["resnet18"])])
    for wants in (OutputKind.READY, OutputKind.METRICS, OutputKind.SUBGROUPS):
        task = Task(job_id="0" * 12, job=job, round=0, wants=wants, split=None)
        assert not site.settings.policy.is_off_hours(task, time(12))
    report = densa_in_process("policy", "report", "--home", site.home).stdout
    assert "19:00-06:00, and an evaluation at any hour" in " ".join(report.split())


@pytest.mark.parametrize(
    ("change", "meant"),
    [
        ({"policy.min_cohrot": 5}, "policy.min_cohort"),
        ({"htp.port": 5}, "http"),
        ({"dicom.language": "en"}, "labels.language"),
        ({"policy.architectures": ["resnet-18"]}, "try resnet18"),
    ],
)
def test_a_misspelt_setting_gets_a_suggestion(site, change, meant):
    with pytest.raises(InputError, match=f"(mean |; ){meant}"):
        site.settings_file.change(change)


def test_approval_is_tied_to_the_jobs_hash(member):
    home, other = ("--home", member.home), tiny(seed=1)
    member.settings_file.change({"policy.approval": "manual"})
    assert ask(member) is _sums(member, 1) is TaskRefusal.AWAITS_APPROVAL
    assert "It may send: sums" in densa_in_process("jobs", "list", *home).stdout
    densa_in_process("jobs", "approve", JOB.hash[:8], *home)
    assert (_sums(member, 1), ask(member, job=other)) == (20, TaskRefusal.AWAITS_APPROVAL)
    member.approvals.decide(JOB.hash, "declined", "test")
    assert _sums(member, 1) is TaskRefusal.DECLINED
    (approval,) = densa_json("audit", "--event", "job_approved", *home)
    assert approval["details"]["job_hash"] == JOB.hash


def test_a_cohort_with_only_a_few_more_patients_is_refused(member):
    assert _sums(member, 1) == _sums(member, 2) == 20
    grow(member, 4)
    assert ask(member, number=3) is _sums(member, 3) is TaskRefusal.NEAR_EARLIER_COHORT
    assert _sums(member, 1) == 20, "a job that has begun goes on without them"
    grow(member, 1)
    assert _sums(member, 3) == 25


@pytest.mark.parametrize("loss", ["erased", "opted out", "damaged", "relabelled"])
def test_one_patient_cannot_be_found_by_subtraction_and_fails_no_round(member, loss):
    assert _sums(member, 1) == 20
    example = member.cohorts.select(Split.TRAIN)[3]
    if loss == "erased":
        erasure.erase_patients(member, [[example.patient]], "test")
    elif loss == "opted out":
        opt_out_patient(member, [example.patient], "test")
    elif loss == "damaged":
        (member.home / "pictures" / picture_path(example.picture)).write_bytes(b"damaged")
    else:
        label(member, {member.studies.get(example.study).accession: "abcd"[example.grade - 1]})
    assert _sums(member, 2) == _sums(member, 3) == (16 if loss == "relabelled" else 15)


def test_a_picture_that_cannot_be_prepared_is_left_out(member, monkeypatch):
    odd, load = member.cohorts.select(Split.TRAIN)[0].picture, member.pictures.load
    monkeypatch.setattr(member.pictures, "load", lambda n: np.zeros(0) if n == odd else load(n))
    assert _sums(member, 1) == 19
