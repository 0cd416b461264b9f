"""A site's federation page and each job's page, on which an operator decides."""

from typing import Annotated

from fastapi import APIRouter, Form, Query, Request, Response

from agent.health.status import read_federation_status
from agent.participation.job_approval import JobApproval, find_job_approval, list_job_approvals
from agent.participation.job_description import OUTPUT_DESCRIPTIONS
from agent.participation.job_history import read_messages
from agent.participation.policy_report import build_policy_report
from agent.web.authentication import CurrentSite
from agent.web.console.authentication import FormText, OperatorSession, SignedInSession
from agent.web.console.rendering import (
    ROOT,
    redirect,
    render_page,
    require_unchanged,
    require_unchanged_if_seen,
    version_of,
)
from federation.answer_quota import SENT_EVENT
from federation.policy import Policy
from store.audit import AuditLog
from store.site.approvals import JobDecision

router = APIRouter(prefix=ROOT, include_in_schema=False)

_MAX_JOBS = 50
_NEWEST = 2**62

EntryNumber = Annotated[int, Query(ge=0, le=_NEWEST)]


@router.get("/federation")
def federation(
    request: Request, site: CurrentSite, _: SignedInSession, before: EntryNumber = _NEWEST
) -> Response:
    jobs = list_job_approvals(site)
    others = [each for each in jobs if each.state != "waiting"]
    with site.db.snapshot():
        report = build_policy_report(site)
        policy_version = _policy_version(site.audit, report.policy)
    return render_page(
        request,
        "federation",
        federation=read_federation_status(site, jobs),
        report=report,
        policy_version=policy_version,
        rules_version=version_of(report.policy.model_dump_json()),
        waiting=[each for each in jobs if each.state == "waiting"][:_MAX_JOBS],
        others=others[:_MAX_JOBS],
        not_listed=len(others[_MAX_JOBS:]),
        names={each.hash: each.name for each in jobs},
        job_version=_job_version,
        totals=site.audit.totals(SENT_EVENT),
        studies_sent=site.outbox.count_studies().sent,
        messages=read_messages(site.audit, before),
        is_paging=before != _NEWEST,
        output_descriptions=OUTPUT_DESCRIPTIONS,
    )


@router.get("/jobs/{job_hash}")
def job(
    request: Request,
    site: CurrentSite,
    _: SignedInSession,
    job_hash: str,
    before: EntryNumber = _NEWEST,
) -> Response:
    found = find_job_approval(site, job_hash)
    return render_page(
        request,
        "job",
        approval=found,
        job_version=_job_version,
        models={each.job: each.id for each in site.models.entries() if not each.parent},
        messages=read_messages(site.audit, before, found.hash),
        is_paging=before != _NEWEST,
        output_descriptions=OUTPUT_DESCRIPTIONS,
    )


@router.post("/jobs/{job_hash}")
def decide(
    site: CurrentSite,
    session: OperatorSession,
    job_hash: str,
    decision: Annotated[JobDecision, Form()],
    seen: FormText = "",
) -> Response:
    with site.db.transaction():
        found = find_job_approval(site, job_hash)
        require_unchanged_if_seen(seen, _job_version(found), "The job")
        site.approvals.decide(found.hash, decision, session.audit_name)
    return redirect(f"{ROOT}/jobs/{found.hash}")


@router.post("/policy")
def accept(site: CurrentSite, session: OperatorSession, seen: FormText = "") -> Response:
    policy = site.settings_file.load().policy
    with site.db.transaction():
        require_unchanged(seen, _policy_version(site.audit, policy), "The policy")
        site.approvals.accept(policy.model_dump_json(), session.audit_name)
    return redirect(f"{ROOT}/federation#policy")


def _job_version(job: JobApproval) -> str:
    """A running job's further messages do not count, or nobody could decline it."""
    return version_of(job.hash, job.state, job.history.decisions, job.history.runs, job.words)


def _policy_version(audit: AuditLog, policy: Policy) -> str:
    last_decision = audit.latest(["policy_accepted", "policy_withdrawn"], 1)
    return version_of(policy.model_dump_json(), [each["id"] for each in last_decision])
