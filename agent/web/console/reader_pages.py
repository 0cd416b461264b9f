"""How a reader finds a study: the worklist, its search, and links from a workstation."""

from datetime import timedelta
from http import HTTPStatus
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Form, Query, Request, Response

from agent.pipeline.study_assessment import current_result
from agent.results.worklist import (
    MAX_STUDIES_SCANNED,
    WORKLIST_PAGE_SIZE,
    WorklistFilter,
    disclose_rows,
    load_worklist_page,
    read_rows,
)
from agent.web.authentication import CurrentSite
from agent.web.console.authentication import CsrfCheckedSession, SignedInSession
from agent.web.console.rendering import (
    REFRESH_HEADER,
    ROOT,
    SECURITY_HEADERS,
    not_modified,
    redirect,
    render_page,
    version_of,
)
from store.database import timestamp

SEARCH_LIFETIME = timedelta(hours=12)

router = APIRouter(prefix=ROOT, include_in_schema=False)

QueryField = Annotated[str, Query(max_length=256)]


@router.get("/")
def start(session: SignedInSession) -> Response:
    return redirect(f"{ROOT}/{'overview' if session.may_operate else 'worklist'}")


@router.get("/worklist")
def worklist(
    request: Request,
    site: CurrentSite,
    session: SignedInSession,
    only: WorklistFilter = "all",
    search: QueryField = "",
    after: QueryField = "",
    before: QueryField = "",
) -> Response:
    """The page does not update itself: rows would move under a click, and count as shown."""
    text = request.app.state.searches.get(session.audit_name, search) or ""
    has_expired = bool(search) and not text
    page = None
    if not has_expired:
        page = load_worklist_page(
            site, only, text, before or after, session.audit_name, towards_newer=bool(before)
        )
    return render_page(
        request,
        "worklist",
        page=page,
        only=only,
        text=text,
        address=lambda **query: _worklist_address(
            **{"only": only, "search": search if text else ""} | query
        ),
        loaded_at=timestamp(),
        max_scanned=MAX_STUDIES_SCANNED,
    )


@router.post("/worklist")
def search(
    request: Request,
    session: CsrfCheckedSession,
    only: Annotated[WorklistFilter, Form()] = "all",
    text: Annotated[str, Form(max_length=256)] = "",
) -> Response:
    """The results' address leaves out the text, which would reach histories and logs."""
    text = text.strip()
    key = request.app.state.searches.put(session.audit_name, text) if text else ""
    return redirect(_worklist_address(only=only, search=key))


@router.get("/study")
def by_link(
    request: Request,
    site: CurrentSite,
    session: SignedInSession,
    accession: QueryField = "",
    uid: QueryField = "",
) -> Response:
    """Open a study by accession number or UID. If several studies match, the reader chooses.

    The study's page has its own address, so it stays that study's if the number is reused.
    """
    accession, uid = accession.strip(), uid.strip()
    uids = [uid] if uid else []
    if accession:
        uids = site.studies.with_accession(accession)
    records = site.worklist.lines(WORKLIST_PAGE_SIZE, among=uids)
    if len(records) == len(uids) == 1:
        if REFRESH_HEADER in request.headers:
            return Response(status_code=HTTPStatus.RESET_CONTENT, headers=SECURITY_HEADERS)
        return redirect(f"{ROOT}/studies/{records[0].reference}")
    rows = read_rows(site, records, reveal_densities=site.settings.console.worklist_densities)
    is_arriving = len(uids) > len(records) and any(current_result(site, each) for each in uids)
    version = version_of(rows, is_arriving)
    return not_modified(request, version) or render_page(
        request,
        "choice",
        HTTPStatus.OK if rows or is_arriving else HTTPStatus.NOT_FOUND,
        version,
        number=accession or uid,
        rows=disclose_rows(site, rows, session.audit_name),
        is_arriving=is_arriving,
    )


def _worklist_address(**query: str) -> str:
    return f"{ROOT}/worklist?{urlencode({name: each for name, each in query.items() if each})}"
