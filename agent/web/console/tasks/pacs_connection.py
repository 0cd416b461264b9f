"""Test the connection to the PACS, and show what it has sent and what was refused."""

from fastapi import APIRouter, Request, Response

from agent.health.doctor.finding import DoctorFinding
from agent.health.operator_tasks import PACS_CONNECTION
from agent.home.daemon_state import read_daemon_state, settings_in_use
from agent.home.state_keys import LAST_PACS_PUSH
from agent.web.authentication import CurrentSite
from agent.web.console.authentication import OperatorSession, SignedInSession
from agent.web.console.background_operations import Operations
from agent.web.console.rendering import render_page

router = APIRouter(prefix=PACS_CONNECTION.path, include_in_schema=False)

_OPERATION = "pacs connection"


@router.get("")
def page(
    request: Request, site: CurrentSite, operations: Operations, _: SignedInSession
) -> Response:
    operation = operations.get(_OPERATION)
    ports = [each for each in read_daemon_state(site).ports if each.name in ("DICOM", "HTTP")]
    settings = settings_in_use(site)
    is_on_every_address = settings.http.host in ("0.0.0.0", "::")
    return render_page(
        request,
        "pacs_connection",
        settings=settings,
        stow_url=f"{request.base_url}dicomweb" if is_on_every_address else settings.stow_url,
        last_received=site.shared_state.get(LAST_PACS_PUSH),
        refusals=[refusal for port in ports for refusal in port.refusals],
        operation=operation,
        findings=[DoctorFinding(**each) for each in (operation and operation.json) or ()],
    )


@router.post("/test")
def call_pacs(operations: Operations, session: OperatorSession) -> Response:
    """The form names no address, so the console calls only what the settings name."""
    return operations.start(
        _OPERATION,
        ["doctor", "--pacs", "--json"],
        title="Calling the PACS",
        page=PACS_CONNECTION.path,
        by=session.audit_name,
    )
