"""What leaves a site is what the job's approver was told, and no more often."""

from collections import Counter
from unittest import mock

import numpy as np
import pytest

from agent.participation.disclosure_control import SiteDisclosureControl
from agent.participation.job_approval import accept_policy, list_job_approvals
from agent.participation.job_description import OUTPUT_DESCRIPTIONS, describe_job
from agent.participation.site_data import StoredSiteData
from birads.manifest import Calibration
from birads.split import Split
from coordinator.rounds import FederatedTrainer
from federation.answer_quota import RUNS_PER_APPROVAL
from federation.client import FederatedClient
from federation.job import make_job, merge_job_keys, preset_names, read_job_keys
from federation.job_outputs import MAX_ANSWERS_PER_TASK, allowed_outputs, find_allowed_output
from federation.neural_network_factory import build_network
from federation.outbound_gate import OutboundGate
from federation.policy import SIGNAL_OUTPUTS
from federation.privacy import accountant
from federation.privacy.statistics import CENTRE, RADIUS
from federation.protocol import NO_JOB, RELEASE_OUTPUTS, OutputKind, Payload, Reply, Task
from federation.refusals import TaskRefusal
from tests.support.images import enter
from tests.support.local_federation import JOB_ID, LocalSites, hospitals, tiny, train
from tests.support.ris import label

OPEN = {"share_head": True, "share_subgroups": True, "evaluate_test": True}
CUTS = Calibration(cut_points=(0.5, 1.5, 2.5), temperature=0.3)
KINDS = {
    "no rounds": {"rounds": 0},
    "refit": {"rounds": 0, "refit": True},
    "site heads, refitted": {"site_heads": {}, "refit": True},
    "heads solved again": {"fine_tuning": {"refit_head": True}, "refit": True},
    "both heads": {"head": {"placement": "both"}},
    "own BatchNorm": {"fine_tuning": {"batch_norm": "local"}},
    "classes": {"classes": 4, "head": {"loss": "cross_entropy"}},
}


def _shrunk(preset):
    """A preset's steps, on the smallest network."""
    keys = read_job_keys(preset)
    small = {"architecture": "resnet18", "weights": "random", "companion": False, "stages": 1}
    plan = {"min_patients": 0, "steps": 2, "batch_size": 8, "frozen_stages": 0}
    size = {"height": 32, "width": 32}
    small |= {"pooling": "breast", "rounds": 2, "fine_tuning": plan, "recipe": size}
    private = {"rounds": 0, "privacy": {"epsilon": 100}} if "privacy" in keys else {}
    return make_job(
        merge_job_keys(keys, small | {"dino": {"prototypes": 8, "local_crops": 0}} | private)
    )


def _assert_within_the_list(job, sites, folder):
    notes = []
    train(job, sites, folder, notes.append)
    for site in sites.values():
        sent = [entry["details"] for entry in site.audit.entries("sent")]
        refusals = {each["header"]["refusal"] for each in sent}
        assert not refusals & {TaskRefusal.NOT_IN_JOB, TaskRefusal.ASKED_TOO_OFTEN}
        words, counts = " ".join(describe_job(job, site.policy)), Counter()
        for each in (each for each in sent if each["kind"] != OutputKind.REFUSAL):
            assert each["kind"] in SIGNAL_OUTPUTS or OUTPUT_DESCRIPTIONS[each["kind"]] in words
            keys = {
                "round": each["round"],
                "split": each["split"],
                "wants": OutputKind(each["kind"]),
            }
            releases = (
                release
                for release, kind in RELEASE_OUTPUTS.items()
                if (kind, release.data_split) == (each["kind"], each["split"])
            )
            if job.privacy:
                keys |= {"release": next(releases, None), "calibration": CUTS}
            listed = find_allowed_output(Task(job_id=JOB_ID, job=job, **keys))
            counts[listed, each["split"], listed.every_round and each["round"]] += 1
        assert counts
        assert all(count <= listed.times for (listed, *_), count in counts.items())


@pytest.mark.parametrize("preset", preset_names())
def test_a_preset_sends_only_what_its_approver_was_told(preset, tmp_path):
    sites = hospitals(tmp_path, "north", patients=(40 if preset == "private" else 8, 4, 4))
    sites["north"].allow(**OPEN)
    _assert_within_the_list(_shrunk(preset), sites, tmp_path / "job")


@pytest.mark.parametrize("keys", KINDS.values(), ids=KINDS)
def test_each_kind_of_job_sends_only_what_its_approver_was_told(keys, tmp_path):
    sites = hospitals(tmp_path, "north", "south", patients=(8, 4, 4))
    sites["north"].allow(**OPEN)
    _assert_within_the_list(tiny(**keys), sites, tmp_path / "job")


def test_a_head_that_no_site_shares_is_solved_from_listed_sums(tmp_path):
    job, sites = tiny(head={"placement": "site"}), hospitals(tmp_path, "north")
    _assert_within_the_list(job, sites, tmp_path / "job")
    assert sites["north"].audit.totals("sent")["feature_sums"][0] == 2


def _ask(answer, job, wants, split=Split.TRAIN, number=0, run=JOB_ID):
    task = Task(job_id=run, job=job, round=number, wants=wants, split=split)
    weights = {} if wants is OutputKind.READY else build_network(job).weights()
    reply, arrays = answer(Payload.pack(task, weights)).unpack(Reply)
    assert not (reply.refusal and arrays)
    return reply.refusal or reply.output


@pytest.mark.parametrize(
    ("keys", "wants", "split", "number"),
    [
        ({"rounds": 0}, OutputKind.WEIGHTS, Split.TRAIN, 1),
        ({"rounds": 0}, OutputKind.WEIGHTS, Split.TRAIN, 0),
        ({"rounds": 0}, OutputKind.METRICS, Split.VALIDATION, 1),
        ({}, OutputKind.WEIGHTS, Split.TRAIN, 3),
        ({}, OutputKind.FEATURE_SUMS, Split.TRAIN, 1),
        ({}, OutputKind.FEATURE_SUMS, Split.VALIDATION, 0),
        ({}, OutputKind.HEAD, Split.TRAIN, 1),
        ({}, OutputKind.CONFUSION, Split.VALIDATION, 1),
        ({"closed_form": False}, OutputKind.FEATURE_SUMS, Split.TRAIN, 0),
        ({"site_heads": {}}, OutputKind.FITTED, Split.VALIDATION, 0),
        ({"task": "dino", "closed_form": False}, OutputKind.HISTOGRAM, Split.TRAIN, 1),
    ],
)
def test_a_task_that_the_job_does_not_call_for_is_declined(keys, wants, split, number, tmp_path):
    site = hospitals(tmp_path, "north", patients=(4, 4, 0))["north"].allow(**OPEN)
    assert _ask(site.answer, tiny(**keys), wants, split, number) is TaskRefusal.NOT_IN_JOB


def test_the_gate_lets_no_other_output_out_than_was_asked_for(tmp_path):
    site, job = hospitals(tmp_path, "north", patients=(0, 0, 0))["north"], tiny(rounds=0)
    task = Task(job_id=JOB_ID, job=job, round=0, wants=OutputKind.FEATURE_SUMS, split=Split.TRAIN)
    reply = Reply(output=OutputKind.WEIGHTS, patients=9)
    payload = OutboundGate(lambda: site.policy, site.audit).release(task, reply, {"w": np.ones(3)})
    assert payload.unpack(Reply) == (
        Reply(output=OutputKind.REFUSAL, refusal=TaskRefusal.NOT_IN_JOB),
        {},
    )


def test_an_output_that_a_run_needs_once_is_not_given_for_every_round(tmp_path):
    site, job = hospitals(tmp_path, "north", patients=(4, 0, 0))["north"], tiny(rounds=100)
    found = [
        _ask(site.answer, job, OutputKind.HISTOGRAM, number=each)
        for each in range(MAX_ANSWERS_PER_TASK + 1)
    ]
    assert found == [OutputKind.HISTOGRAM] * MAX_ANSWERS_PER_TASK + [TaskRefusal.ASKED_TOO_OFTEN]


def test_a_job_that_stops_five_times_at_one_place_still_ends(tmp_path):
    job, sites = tiny(site_heads={}, refit=True), hospitals(tmp_path, "north")

    def stop(note):
        if note.startswith("Fitting the head again"):
            raise InterruptedError

    for _ in range(5):
        with pytest.raises(InterruptedError):
            FederatedTrainer(JOB_ID, job, LocalSites(sites), tmp_path / "job", stop).train(None)
    assert train(job, sites, tmp_path / "job").states
    refused = {each["details"]["header"]["refusal"] for each in sites["north"].audit.entries()}
    assert refused <= {None, TaskRefusal.NOT_PERMITTED}


@pytest.fixture
def answer(site):
    """Answer a task at a site with manual approval. Each call has a new client, like a restart."""
    site.settings_file.change({"policy.min_cohort": 2, "policy.approval": "manual"})
    accept_policy(site, "test")
    for number in range(8):
        picture = np.random.default_rng(number).integers(9000, 60000, (40, 40), np.uint16)
        enter(site, f"A{number}", f"P{number}", picture=picture)
    label(site, {f"A{number}": "abcd"[number % 4] for number in range(8)})

    def restarted(payload):
        gate = OutboundGate(lambda: site.settings.policy, site.audit, SiteDisclosureControl(site))
        return FederatedClient(
            StoredSiteData(site, ""), gate, site.scratch, site.jobs_folder
        ).answer(payload)

    return restarted


def _approve(site, answer, job):
    assert _ask(answer, job, OutputKind.READY, run=NO_JOB) is TaskRefusal.AWAITS_APPROVAL
    (asked,) = list_job_approvals(site)
    assert asked.state == "waiting"
    site.approvals.decide(job.hash, "approved", "test")
    return " ".join(asked.words)


def test_an_approved_job_without_rounds_sends_no_weights(site, answer):
    site.settings_file.change({"policy.max_rounds": 0})
    job = tiny(rounds=0)
    assert OUTPUT_DESCRIPTIONS[OutputKind.WEIGHTS] not in _approve(site, answer, job)
    assert OutputKind.WEIGHTS not in {each.output for each in allowed_outputs(job)}
    assert _ask(answer, job, OutputKind.WEIGHTS, number=1) is TaskRefusal.NOT_IN_JOB
    assert _ask(answer, job, OutputKind.FEATURE_SUMS) is OutputKind.FEATURE_SUMS


@pytest.mark.slow
def test_the_count_of_answers_outlasts_restarts_until_a_person_approves_again(site, answer):
    _approve(site, answer, job := tiny())
    found = [
        _ask(answer, job, OutputKind.WEIGHTS, number=1) for _ in range(MAX_ANSWERS_PER_TASK + 1)
    ]
    assert found == [OutputKind.WEIGHTS] * MAX_ANSWERS_PER_TASK + [TaskRefusal.ASKED_TOO_OFTEN]
    assert _ask(answer, job, OutputKind.WEIGHTS, number=2) is OutputKind.WEIGHTS
    site.approvals.decide(job.hash, "approved", "test")
    assert _ask(answer, job, OutputKind.WEIGHTS, number=1) is OutputKind.WEIGHTS


@pytest.mark.slow
def test_new_ids_do_not_stretch_one_approval_for_ever(site, answer):
    _approve(site, answer, job := tiny())
    runs = [f"{number + 1:012x}" for number in range(RUNS_PER_APPROVAL + 1)]
    found = [_ask(answer, job, OutputKind.HISTOGRAM, run=run) for run in runs]
    assert found == [OutputKind.HISTOGRAM] * RUNS_PER_APPROVAL + [TaskRefusal.AWAITS_APPROVAL]
    assert _ask(answer, job, OutputKind.FEATURE_SUMS, run=runs[-2]) is OutputKind.FEATURE_SUMS
    _approve(site, answer, job)
    assert _ask(answer, job, OutputKind.HISTOGRAM, run=runs[-1]) is OutputKind.HISTOGRAM


def test_a_private_job_gets_a_nearly_matching_cohort_whole_but_only_under_a_budget(site, answer):
    site.settings_file.change({"policy.approval": "automatic"})
    accept_policy(site, "test")
    assert _ask(answer, tiny(rounds=0), OutputKind.HISTOGRAM) is OutputKind.HISTOGRAM
    cohort = site.cohorts.select(Split.TRAIN)
    label(site, {f"A{number}": "a" for number in range(8)})
    job = tiny(rounds=0, privacy={"epsilon": 100, "dimensions": 2})
    keys = {"wants": OutputKind.FEATURE_SUMS, "split": Split.TRAIN, "release": "norms"}
    arrays = build_network(job).weights() | {CENTRE: np.zeros(2), RADIUS: np.ones(1)}
    site.settings_file.change({"policy.min_difference": 100})
    task = Payload.pack(Task(job_id="f" * 12, job=job, round=0, **keys), arrays)
    with mock.patch.object(accountant, "add_noise", lambda values, *_: values):
        assert answer(task).unpack(Reply)[0].refusal is TaskRefusal.NEAR_EARLIER_COHORT
        site.settings_file.change({"policy.privacy_epsilon": 100})
        payload = answer(task)
    assert payload.unpack(Reply)[1]["values"].sum() == len(cohort)
    assert site.db.value("SELECT count(*) FROM disclosed_cohorts") == 1


def test_a_decline_of_a_masked_job_holds_for_that_job_without_masks(site, answer):
    site.settings_file.change({"policy.approval": "automatic"})
    accept_policy(site, "test")
    job, masked = tiny(), tiny(secure_aggregation=True)
    _ask(answer, masked, OutputKind.READY, run=NO_JOB)
    site.approvals.decide(masked.hash, "declined", "test")
    assert _ask(answer, job, OutputKind.READY, run=NO_JOB) is TaskRefusal.DECLINED
    site.approvals.decide(job.hash, "approved", "test")
    assert _ask(answer, job, OutputKind.READY, run=NO_JOB) is OutputKind.READY


def test_a_site_foresees_the_cohort_of_a_job_without_recording_anything(site, answer):
    gate = OutboundGate(lambda: site.settings.policy, site.audit, SiteDisclosureControl(site))
    task = Task(job_id=NO_JOB, job=tiny(), round=0, wants=OutputKind.MASKING)
    cohort = StoredSiteData(site, "").preview(task.job, Split.TRAIN)
    assert gate.foresee(task, Split.TRAIN, cohort) == (cohort, None)
    assert (site.disclosures.has_any(Split.TRAIN), site.approvals.requests()) == (False, [])
    site.disclosures.record(JOB_ID, Split.TRAIN, cohort[1:])
    assert gate.foresee(task, Split.TRAIN, cohort)[1] is TaskRefusal.NEAR_EARLIER_COHORT
