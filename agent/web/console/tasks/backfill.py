"""Start, follow, pause and cancel a backfill. The daemon's backfill worker does the fetching."""

import threading
from datetime import date
from typing import Annotated, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Form, Query, Request, Response

from agent.backfill.progress import (
    backfill_progress,
    describe_backfill,
    describe_estimate,
    list_backfill_problems,
)
from agent.backfill.request import (
    EARLIEST_DATE,
    BackfillRequest,
    cancel_backfill,
    request_backfill_by_dates,
    set_backfill_paused,
)
from agent.health.operator_tasks import BACKFILL
from agent.web.authentication import CurrentSite
from agent.web.console.authentication import FormText, OperatorSession, SignedInSession
from agent.web.console.rendering import redirect, render_page, require_unchanged, version_of
from agent.web.console.tasks.form_fields import optional_date
from birads.errors import InputError
from store.site.backfills import BackfillRun

router = APIRouter(prefix=BACKFILL.path, include_in_schema=False)

_MAX_PROBLEMS_SHOWN = 50
_starting = threading.Lock()  # a backfill is stored in several transactions

_DateText = Annotated[str, Query(max_length=10)]


@router.get("")
def page(
    request: Request,
    site: CurrentSite,
    _: SignedInSession,
    first: _DateText = "",
    last: _DateText = "",
) -> Response:
    """``first`` and ``last`` fill in the form, so that an estimate can be followed by its start."""
    with site.db.snapshot():
        run, progress = site.backfills.latest(), backfill_progress(site)
        problems = list_backfill_problems(site)
    if progress and progress.state == "preparing":
        progress = None
    is_due = progress and progress.waiting and progress.state in ("fetching", "done")
    return render_page(
        request,
        "backfill",
        settings=site.settings.backfill,
        progress=progress,
        is_active=bool(run and run.is_active),
        description=progress and describe_backfill(progress),
        estimate=describe_estimate(site, progress) if progress and is_due else None,
        problems=problems[:_MAX_PROBLEMS_SHOWN],
        more_problems=max(len(problems) - _MAX_PROBLEMS_SHOWN, 0),
        seen=_version(run),
        first=first,
        last=last,
        earliest=EARLIEST_DATE,
        today=date.today(),
    )


@router.post("/start")
def start(
    site: CurrentSite,
    session: OperatorSession,
    action: Annotated[Literal["estimate", "fetch"], Form()],
    first: FormText = "",
    last: FormText = "",
    seen: FormText = "",
) -> Response:
    begin, end = optional_date(first), min(optional_date(last) or date.max, date.today())
    if begin is None or not EARLIEST_DATE <= begin <= end:
        raise InputError(
            "The period is not one that can be fetched.",
            "Give a first date after 1949, and not after the last date or today.",
        )
    with _starting:
        require_unchanged(seen, _version(site.backfills.latest()), "The backfill")
        options = BackfillRequest(dry_run=action == "estimate")
        request_backfill_by_dates(site, options, begin, end, session.audit_name)
    return redirect(f"{BACKFILL.path}?{urlencode({'first': begin, 'last': end})}")


@router.post("/control")
def control(
    site: CurrentSite,
    session: OperatorSession,
    action: Annotated[Literal["pause", "resume", "cancel"], Form()],
    seen: FormText = "",
) -> Response:
    """A backfill that has ended meanwhile is left as it is, and the page then says so."""
    with site.db.transaction():
        run = site.backfills.latest()
        require_unchanged(seen, _version(run), "The backfill")
        if run and run.is_active:
            if action == "cancel":
                cancel_backfill(site, session.audit_name)
            else:
                set_backfill_paused(site, session.audit_name, paused=action == "pause")
    return redirect(BACKFILL.path)


def _version(run: BackfillRun | None) -> str:
    return version_of(run and run.id)
