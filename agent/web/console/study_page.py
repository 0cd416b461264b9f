"""A study's page, and the category that a reader records or withdraws there."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Literal

from fastapi import APIRouter, Form, Path, Query, Request, Response

from agent.home.site import Site
from agent.labels.reader_category import set_reader_label, withdraw_reader_label
from agent.results.study_view import (
    StudyDetail,
    disclose_study,
    read_study,
    read_study_with_priors,
    render_oriented_jpeg,
    require_current_result,
)
from agent.web.authentication import CurrentSite
from agent.web.console.authentication import (
    AnySession,
    BrowserSession,
    FormText,
    SignedInSession,
    is_from_console,
    require_console_form,
    to_sign_in,
)
from agent.web.console.rendering import (
    ROOT,
    SECURITY_HEADERS,
    not_modified,
    redirect,
    render_page,
    version_of,
)
from birads.density import Density
from birads.errors import InputError, NotFoundError, RefusedError

HELD_CLICK_LIFETIME = timedelta(minutes=15)

router = APIRouter(prefix=f"{ROOT}/studies", include_in_schema=False)

UnsavedReason = Literal["changed", "session", "user"]


@dataclass
class Click:
    """A reader's choice of a ``density``, or else of the reader whose label to ``withdraw``."""

    reference: str
    token: str
    seen: str
    density: Density | None
    withdraw: str
    is_resumed: bool = False


@router.get("/{reference}")
def study(
    request: Request,
    site: CurrentSite,
    session: SignedInSession,
    reference: str,
    unsaved: UnsavedReason | None = None,
    *,
    saved: bool = False,
) -> Response:
    reader = session.audit_name
    detail = read_study_with_priors(site, _study_uid(site, reference), reader)
    model = detail.subject.result.model
    recall = site.models.recall_of(model.id) if model else None
    version = version_of(detail, recall)
    if answer := not_modified(request, version):
        return answer
    detail = disclose_study(site, detail, reader)
    result = detail.subject.result
    return render_page(
        request,
        "study",
        version=version,
        study=detail,
        result=result,
        recall=recall,
        seen=_form_version(detail),
        patient_version=version_of(detail.subject.patient),
        result_version=version_of(result) if result.status != "pending" else "",
        saved=saved,
        unsaved=unsaved,
    )


@router.get("/{reference}/{number}.jpg")
def picture(
    site: CurrentSite,
    _: SignedInSession,
    reference: str,
    number: Annotated[int, Path(ge=0, le=100_000)],
    tag: Annotated[str | None, Query(max_length=64)] = None,
) -> Response:
    content = render_oriented_jpeg(site, _study_uid(site, reference), number, tag)
    return Response(content, headers=SECURITY_HEADERS, media_type="image/jpeg")


@router.post("/{reference}/label")
def label(
    request: Request,
    site: CurrentSite,
    session: AnySession,
    reference: Annotated[str, Path(max_length=64)],
    token: FormText = "",
    seen: FormText = "",
    density: Annotated[Density | None, Form()] = None,
    withdraw: FormText = "",
) -> Response:
    """A click after the session has ended is held, until someone signs in in that browser."""
    click = Click(reference, token, seen, density, withdraw)
    if session.user:
        require_console_form(request, session, token)
        return _act_on(site, session, click)
    key = ""
    if is_from_console(request, session, token):
        key = request.app.state.held_clicks.put(session.browser_token, click)
    return to_sign_in(f"{router.prefix}/{reference}/label?held={key}", has_ended=True)


@router.get("/{reference}/label")
def resume(
    request: Request,
    site: CurrentSite,
    session: SignedInSession,
    reference: str,
    held: Annotated[str, Query(max_length=64)] = "",
) -> Response:
    """Signing in leads here. So does a proxy's sign-in, which has dropped the click."""
    if (click := request.app.state.held_clicks.get(session.browser_token, held)) is None:
        return _back_to_study(reference, "session")
    if click.is_resumed:  # the Back button
        return redirect(f"{router.prefix}/{click.reference}")
    click.is_resumed = True
    return _act_on(site, session, click)


def _act_on(site: Site, session: BrowserSession, click: Click) -> Response:
    if not session.is_own_form(click.token):
        return _back_to_study(click.reference, "user")
    uid, reader = _study_uid(site, click.reference), session.audit_name
    result = require_current_result(site, uid)  # it may load a model, so not in the transaction
    with site.db.transaction():
        detail = read_study(site, result, reader)
        if click.seen != _form_version(detail):
            return _back_to_study(click.reference, "changed")
        if click.density:
            set_reader_label(site, uid, click.density, by=reader)
        elif not click.withdraw:
            raise InputError("No category was chosen.", "Choose one on the study's page.")
        elif click.withdraw != reader and not session.may_operate:
            raise RefusedError("Only an operator may withdraw another's category.", "Ask one.")
        else:
            current = {each.label.author or "-": each.label for each in detail.labels.current}
            if click.withdraw not in current:
                return _back_to_study(click.reference, "changed")
            withdraw_reader_label(site, current[click.withdraw], reader)
    return _back_to_study(click.reference, None)


def _form_version(detail: StudyDetail) -> str:
    """Her own label is left out, so that a double click is not refused for its first half."""
    return version_of(detail.reference, detail.subject, detail.labels.of_colleagues)


def _back_to_study(reference: str, unsaved: UnsavedReason | None) -> Response:
    outcome = f"unsaved={unsaved}" if unsaved else "saved=1"
    return redirect(f"{router.prefix}/{reference}?{outcome}#reading")


def _study_uid(site: Site, reference: str) -> str:
    if (uid := site.worklist.by_reference(reference)) is None:
        raise NotFoundError(
            "This study is not stored here. It may have been deleted.", "Search the worklist."
        )
    return uid
