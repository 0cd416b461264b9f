"""The overview and the checks of the host. Every user sees them, and operators can act."""

from fastapi import APIRouter, Request, Response

from agent.health.checklist import go_live_checklist
from agent.health.drift_metrics import format_category_mix
from agent.health.operator_tasks import ADAPTATION
from agent.health.status import read_site_status
from agent.web.authentication import CurrentSite
from agent.web.console.alert_links import SITE_LINKS
from agent.web.console.authentication import OperatorSession, SignedInSession
from agent.web.console.background_operations import Operations
from agent.web.console.rendering import ROOT, render_page
from federation.protocol import CONNECTED

router = APIRouter(prefix=ROOT, include_in_schema=False)


@router.get("/overview")
def overview(
    request: Request, site: CurrentSite, operations: Operations, _: SignedInSession
) -> Response:
    status = read_site_status(site)
    steps = go_live_checklist(site, status)
    remaining = sum(not (step.is_done or step.is_optional) for step in steps)
    is_connected = status.federation is not None and status.federation.connection == CONNECTED
    return render_page(
        request,
        "overview",
        site_status=status,
        links=SITE_LINKS,
        adaptation=ADAPTATION,
        running=[each for each in operations.all() if each.is_running],
        is_connected=is_connected,
        steps=steps,
        remaining=remaining,
        format_mix=format_category_mix,
    )


@router.get("/checks")
def checks(request: Request, operations: Operations, _: SignedInSession) -> Response:
    return render_page(request, "checks", checking=operations.get("doctor"))


@router.post("/checks")
def run_checks(operations: Operations, session: OperatorSession) -> Response:
    return operations.start(
        "doctor",
        ["doctor", "--json"],
        title="Checking the host",
        page=f"{ROOT}/checks",
        by=session.audit_name,
    )
