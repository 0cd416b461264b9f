"""Write and read the report on what the site gains from the federation."""

from fastapi import APIRouter, Request, Response

from agent.health.operator_tasks import GAIN
from agent.home.layout import GAIN_REPORT
from agent.web.authentication import CurrentSite
from agent.web.console.authentication import FormText, OperatorSession, SignedInSession
from agent.web.console.background_operations import Operations
from agent.web.console.rendering import render_page
from agent.web.console.stored_reports import report_response, written_at
from agent.web.console.tasks.form_fields import model_choice
from inference.adaptation import MIN_PATIENTS

router = APIRouter(prefix=GAIN.path, include_in_schema=False)

_OPERATION = "gain"


@router.get("")
def page(
    request: Request, site: CurrentSite, operations: Operations, _: SignedInSession, model: str = ""
) -> Response:
    return render_page(
        request,
        "gain",
        operation=operations.get(_OPERATION),
        written_at=written_at(site.home / GAIN_REPORT),
        choice=model_choice(site, model),
        min_patients=MIN_PATIENTS,
    )


@router.post("/write")
def write(
    site: CurrentSite, operations: Operations, session: OperatorSession, model: FormText = ""
) -> Response:
    model_id = site.models.get(model).id
    return operations.start(
        _OPERATION,
        ["model", "gain", model_id],
        title=f"Writing the gain report of model {model_id}",
        page=f"{GAIN.path}?model={model_id}",
        by=session.audit_name,
    )


@router.get("/report")
def report(site: CurrentSite, session: SignedInSession, *, download: bool = False) -> Response:
    response = report_response(site.home / GAIN_REPORT, download=download)
    site.buffered_audit.record("report_read", report="gain", by=session.audit_name)
    return response
