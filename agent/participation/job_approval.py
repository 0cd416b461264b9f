"""Accept the site's policy, and list the jobs that have been submitted for approval."""

import shutil
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Literal

from agent.participation.job_description import describe_job
from agent.participation.job_history import JobHistory, read_job_histories
from agent.participation.stores import ParticipationStores
from birads.dates import format_local_time
from birads.plurals import count_of
from birads.split import Split
from federation.answer_quota import RUNS_PER_APPROVAL, runs_since_approval
from federation.job import Job
from federation.policy import Policy
from federation.protocol import NO_JOB, OutputKind, Task
from federation.refusals import TaskRefusal
from store.site.approvals import JobRequest

JobState = Literal["waiting", "lapsed", "approved", "automatic", "refused", "declined"]

_MIN_FREE_BYTES = 16 << 20
_NOT_ACCEPTED_BY_ENROLLING = {"share_fleet_report": False, "evaluate_models_on_test": False}
# Before a job begins, the coordinator asks again every minute. Later it asks once in each round.
_LAPSES_BEFORE_RUN = timedelta(minutes=5)
_LAPSES_IN_RUN = timedelta(days=1)


@dataclass(frozen=True)
class JobApproval:
    """``hash`` covers every key of ``job``. ``refusal`` is why the site last refused a task.

    ``state``, ``decision``, ``outcome`` and ``history`` are from the site's records. ``words``,
    which describes the job to the approver, and ``outlook`` are from today's policy.
    """

    hash: str
    name: str
    state: JobState
    asked_at: str
    decided_by: str | None
    decided_at: str | None
    refusal: str | None
    decision: str
    outcome: str
    outlook: str | None
    words: list[str]
    job: Job
    history: JobHistory


def accept_policy(site: ParticipationStores, by: str) -> None:
    site.approvals.accept(site.settings_file.load().policy.model_dump_json(), by)


def policy_acceptance_problem(site: ParticipationStores) -> str | None:
    """Say why the current policy does not count as accepted, or return None if it does."""
    acceptance = site.approvals.acceptance()
    if acceptance is None:
        return "The site's policy is not accepted, so nothing is sent to the coordinator."
    policy = site.settings.policy
    if acceptance.policy:
        accepted = Policy.model_validate_json(acceptance.policy)
    else:
        accepted = policy.model_copy(update=_NOT_ACCEPTED_BY_ENROLLING)
    if wider := policy.wider_than(accepted):
        keys = ", ".join(f"policy.{key}" for key in wider)
        return (
            f"The policy allows more than the one that was accepted ({keys}), "
            "so nothing is sent to the coordinator."
        )
    return None


def connection_blocker(site: ParticipationStores) -> str | None:
    """Say why the site must not connect: it could not record what it sends in the audit log."""
    if site.db.is_damaged:
        return "waiting for the database to be restored"
    is_full = shutil.disk_usage(site.home).free < _MIN_FREE_BYTES
    return "waiting for disk space" if is_full else None


def list_job_approvals(site: ParticipationStores) -> list[JobApproval]:
    """Return the jobs that the site has been asked to run, newest first."""
    requests = site.approvals.requests()
    histories = read_job_histories(site.audit) if requests else {}
    return [_job_approval(site, each, histories[each.hash]) for each in requests]


def find_job_approval(site: ParticipationStores, hash_prefix: str) -> JobApproval:
    request = site.approvals.find(hash_prefix)
    return _job_approval(site, request, read_job_histories(site.audit, request.hash)[request.hash])


def _job_approval(
    site: ParticipationStores, request: JobRequest, history: JobHistory
) -> JobApproval:
    job = Job.from_stored(request.job, f"Job {request.hash[:12]}")
    refusal = TaskRefusal(request.refusal) if request.refusal else None
    state = _state(site, request, history)
    if state in ("waiting", "lapsed"):  # an earlier approval is used up
        request = replace(request, decided_by=None, decided_at=None)
    if refusal in (TaskRefusal.AWAITS_APPROVAL, TaskRefusal.DECLINED):
        refusal = None
    return JobApproval(
        hash=request.hash,
        name=job.name,
        state=state,
        asked_at=request.asked_at,
        decided_by=request.decided_by,
        decided_at=request.decided_at,
        refusal=refusal.cause if refusal else None,
        decision=_describe_decision(state, request, history),
        outcome=_describe_outcome(state, refusal, history),
        outlook=_outlook(site, job, refusal),
        words=describe_job(job, site.settings.policy),
        job=job,
        history=history,
    )


def _state(site: ParticipationStores, request: JobRequest, history: JobHistory) -> JobState:
    """A job waits from when the site says so, until it is answered or is no longer asked for."""
    if request.decision == "declined":
        return "declined"
    asked = history.last(TaskRefusal.AWAITS_APPROVAL)
    is_open = bool(asked and not history.is_answered_after(asked))
    if request.decision and not (is_open and _is_approval_used_up(site, request.hash)):
        return "approved"
    patience = _LAPSES_IN_RUN if asked and asked.run else _LAPSES_BEFORE_RUN
    if not asked and site.settings.policy.approval == "manual":
        # A site that only evaluates is asked for its scores when it is too late to approve.
        asked, patience = history.last(TaskRefusal.EVALUATES_ONLY), _LAPSES_IN_RUN
        is_open = bool(asked and not history.is_answered_after(asked))
    if asked and is_open and datetime.now(UTC) - datetime.fromisoformat(asked.last_at) < patience:
        return "waiting"
    has_taken_part = history.statistics or any(e.kind == OutputKind.READY for e in history.sent)
    if has_taken_part and not request.decision:
        return "automatic"
    return "lapsed" if asked else "refused" if request.refusal else "automatic"


def _is_approval_used_up(site: ParticipationStores, job_hash: str) -> bool:
    return len(runs_since_approval(site.audit).get(job_hash, ())) >= RUNS_PER_APPROVAL


def _describe_decision(state: JobState, request: JobRequest, history: JobHistory) -> str:
    if request.decided_at is None:
        return {
            "waiting": "Waiting for approval",
            "automatic": "Approved automatically",
            "refused": "Refused automatically",
        }.get(state, "Not decided")
    decided = f"by {request.decided_by} on {format_local_time(request.decided_at)}"
    if state == "approved":
        return f"Approved {decided}"
    late = ", after statistics had left" if history.statistics else ""
    return f"Declined {decided}{late}"


def _describe_outcome(state: JobState, refusal: TaskRefusal | None, history: JobHistory) -> str:
    sentences = ["No statistics have left."]
    if sent := history.statistics_in_words:
        runs = count_of(len(history.runs), "run")
        sentences = [f"The site took part in {runs}, and sent {sent}."]
    if refusal:
        last = history.last(refusal)
        when = f" on {format_local_time(last.last_at)}" if last else ""
        sentences.append(f"The site refused it{when}. Its reason then: {refusal.cause}.")
    if (last := history.last()) and last.kind == OutputKind.RECEIPT:
        ended = "Its last run ended" if last.run else "The coordinator stopped it"
        sentences.append(f"{ended} on {format_local_time(last.last_at)}.")
    elif last and state == "lapsed":
        sentences.append(f"The coordinator has not asked since {format_local_time(last.last_at)}.")
    return " ".join(sentences)


def _outlook(site: ParticipationStores, job: Job, refusal: TaskRefusal | None) -> str | None:
    """Say what today's policy makes of the job's first task."""
    split = None if job.models else Split.TRAIN
    first = Task(job_id=NO_JOB, job=job, round=0, wants=OutputKind.READY, split=split)
    objection = site.settings.policy.objection(first)
    if objection is TaskRefusal.EVALUATES_ONLY:
        return "By today's policy.trains, the site would only evaluate its model."
    if objection:
        return f"Today's policy forbids it: {objection.cause}. An approval does not change that."
    if refusal is None:
        return None
    once = ", once the policy is accepted" if policy_acceptance_problem(site) else ""
    return (
        "Today's policy allows the job's keys. "
        f"The site checks the rest again when the coordinator next asks{once}."
    )
