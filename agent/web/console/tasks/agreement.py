"""Write and read the report on how a period's results agree with the radiologists."""

from fastapi import APIRouter, Request, Response

from agent.health.operator_tasks import AGREEMENT
from agent.home.layout import AGREEMENT_REPORT
from agent.web.authentication import CurrentSite
from agent.web.console.authentication import FormText, OperatorSession, SignedInSession
from agent.web.console.background_operations import Operations
from agent.web.console.rendering import render_page
from agent.web.console.stored_reports import report_response, written_at
from agent.web.console.tasks.form_fields import optional_date
from birads.period import Period

router = APIRouter(prefix=AGREEMENT.path, include_in_schema=False)

_OPERATION = "agreement"


@router.get("")
def page(
    request: Request, site: CurrentSite, operations: Operations, _: SignedInSession
) -> Response:
    return render_page(
        request,
        "agreement",
        operation=operations.get(_OPERATION),
        written_at=written_at(site.home / AGREEMENT_REPORT),
    )


@router.post("/write")
def write(
    site: CurrentSite,
    operations: Operations,
    session: OperatorSession,
    first: FormText = "",
    last: FormText = "",
) -> Response:
    period = Period(optional_date(first), optional_date(last))
    dates = [f"--{name}={day}" for name, day in period.as_json().items() if day]
    return operations.start(
        _OPERATION,
        ["results", "agreement", f"--out={site.home / AGREEMENT_REPORT}", *dates],
        title=f"Writing the agreement report for studies {period}",
        page=AGREEMENT.path,
        by=session.audit_name,
    )


@router.get("/report")
def report(site: CurrentSite, session: SignedInSession, *, download: bool = False) -> Response:
    response = report_response(site.home / AGREEMENT_REPORT, download=download)
    site.buffered_audit.record("report_read", report="agreement", by=session.audit_name)
    return response
