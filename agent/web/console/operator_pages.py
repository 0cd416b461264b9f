"""The overview, models and federation pages. Every user sees them, and operators can act."""

from typing import Annotated

from fastapi import APIRouter, Form, Query, Request, Response

from agent.health.checklist import go_live_checklist
from agent.health.drift_metrics import format_category_mix
from agent.health.status import read_federation_status, read_site_status
from agent.home.audit_events import RESULT_SENT
from agent.home.job_kinds import JobKind
from agent.models.promotion import roll_back_model
from agent.participation.job_approval import accept_policy, list_job_approvals
from agent.participation.job_description import OUTPUT_DESCRIPTIONS
from agent.participation.policy_report import build_policy_report
from agent.web.authentication import CurrentSite
from agent.web.console.authentication import FormText, OperatorSession, SignedInSession
from agent.web.console.background_operations import Operations
from agent.web.console.rendering import ROOT, redirect, render_page
from birads.errors import RefusedError
from enrollment.secret_hashes import hash_secret
from federation.answer_quota import SENT_EVENT
from federation.protocol import CONNECTED
from store.site.approvals import JobDecision

router = APIRouter(prefix=ROOT, include_in_schema=False)

_MAX_ROWS = 50
_CHANGED = "{} has changed since this page was loaded. Nothing was done."
_RELOAD_REMEDY = "Load the page again."


@router.get("/overview")
def overview(request: Request, site: CurrentSite, _: SignedInSession) -> Response:
    status = read_site_status(site)
    steps = go_live_checklist(site, status)
    remaining = sum(not (step.is_done or step.is_optional) for step in steps)
    is_connected = status.federation is not None and status.federation.connection == CONNECTED
    return render_page(
        request,
        "overview",
        site_status=status,
        is_connected=is_connected,
        steps=steps,
        remaining=remaining,
        format_mix=format_category_mix,
    )


@router.get("/models")
def models(
    request: Request, site: CurrentSite, operations: Operations, _: SignedInSession
) -> Response:
    thresholds = site.settings.validation
    entries = sorted(site.models.entries(), key=lambda each: each.state == "serving")[::-1]
    return render_page(
        request,
        "models",
        entries=entries[:_MAX_ROWS],
        serving=site.models.serving_id(),
        thresholds=thresholds,
        objections={
            each.id: each.validation and each.validation.objection(thresholds) for each in entries
        },
        outdated={each.id for each in entries if site.models.is_outdated(each)},
        operations={each.id: operations.get(f"model {each.id}") for each in entries},
        queued={each.id for each in entries if site.queue.holds(JobKind.VALIDATE, each.id)},
    )


@router.post("/models/{model_id}/validate")
def validate(
    site: CurrentSite, operations: Operations, session: OperatorSession, model_id: str
) -> Response:
    model_id = site.models.get(model_id).id
    return operations.start(
        f"model {model_id}",
        ["model", "validate", model_id],
        title=f"Validating model {model_id}",
        page=f"{ROOT}/models#model-{model_id}",
        by=session.audit_name,
    )


@router.post("/models/{model_id}/promote")
def promote(
    site: CurrentSite,
    operations: Operations,
    session: OperatorSession,
    model_id: str,
    reason: FormText = "",
) -> Response:
    model_id = site.models.get(model_id).id
    one_line = " ".join(reason.replace("\0", " ").split())  # an argument cannot contain NUL
    return operations.start(
        f"model {model_id}",
        ["model", "promote", model_id, *([f"--force={one_line}"] if one_line else [])],
        title=f"Promoting model {model_id}",
        page=f"{ROOT}/models#model-{model_id}",
        by=session.audit_name,
    )


@router.post("/models/{model_id}/rollback")
def roll_back(site: CurrentSite, session: OperatorSession, model_id: str) -> Response:
    """The route names the model, so that a second click does not undo another promotion."""
    with site.db.transaction():
        if site.models.serving_id() != model_id:
            raise RefusedError(_CHANGED.format("The serving model"), _RELOAD_REMEDY)
        roll_back_model(site, session.audit_name)
    return redirect(f"{ROOT}/models")


@router.get("/federation")
def federation(
    request: Request,
    site: CurrentSite,
    _: SignedInSession,
    before: Annotated[int, Query(ge=0, le=2**62)] = 2**62,
) -> Response:
    jobs = list_job_approvals(site)
    report = build_policy_report(site)
    sent = site.audit.latest([SENT_EVENT], _MAX_ROWS + 1, before)
    return render_page(
        request,
        "federation",
        federation=read_federation_status(site),
        report=report,
        policy_hash=hash_secret(report.policy.model_dump_json()),
        waiting=[each for each in jobs if each.state == "waiting"][:_MAX_ROWS],
        decided=[each for each in jobs if each.state != "waiting"][:_MAX_ROWS],
        totals=site.audit.totals(SENT_EVENT),
        results_sent=site.audit.count(RESULT_SENT),
        sent=sent[:_MAX_ROWS],
        older=sent[-2]["id"] if len(sent) > _MAX_ROWS else None,
        output_descriptions=OUTPUT_DESCRIPTIONS,
    )


@router.post("/jobs/{job_hash}")
def decide(
    site: CurrentSite,
    session: OperatorSession,
    job_hash: str,
    decision: Annotated[JobDecision, Form()],
) -> Response:
    site.approvals.decide(job_hash, decision, session.audit_name)
    return redirect(f"{ROOT}/federation")


@router.post("/policy")
def accept(site: CurrentSite, session: OperatorSession, seen: FormText = "") -> Response:
    if seen != hash_secret(site.settings_file.load().policy.model_dump_json()):
        raise RefusedError(_CHANGED.format("The policy"), _RELOAD_REMEDY)
    accept_policy(site, session.audit_name)
    return redirect(f"{ROOT}/federation")
