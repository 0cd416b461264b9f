"""Console sign-in by password or through a trusted proxy, roles, and CSRF protection."""

import hmac
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from http import HTTPStatus
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, FastAPI, Form, Request, Response

from agent.home.settings.web import SignInSettings
from agent.web import problems
from agent.web.authentication import client_address
from agent.web.console import rendering
from agent.web.console.rendering import ROOT, redirect, referring_page, render_page
from birads.errors import RefusedError
from enrollment.scopes import Role
from enrollment.secret_hashes import hash_secret, new_secret
from enrollment.throttle import AuthThrottle, ThrottledError
from enrollment.users import User, UserStore, is_user_name
from store.audit import AuditLog

SIGN_IN = f"{ROOT}/sign-in"

router = APIRouter(include_in_schema=False)

FormText = Annotated[str, Form(max_length=2048)]


@dataclass(frozen=True)
class ConsoleContext:
    """``menu`` maps paths to titles. ``port`` names the cookie, so consoles can share a host."""

    name: str
    menu: dict[str, str]
    port: int
    users: UserStore
    audit: AuditLog
    settings: Callable[[], SignInSettings]
    throttle: AuthThrottle = field(default_factory=AuthThrottle)


@dataclass
class BrowserSession:
    """A browser's two cookies, and who is signed in.

    ``secret`` names the session, and is replaced at each sign-in. ``form_secret`` stays, so that
    the forms in a browser's other windows are still recognised afterwards.
    """

    cookie: str
    secret: str
    form_secret: str
    is_secure: bool
    user: User | None = None
    is_by_proxy: bool = False

    @property
    def browser_token(self) -> str:
        return hash_secret(f"form {self.form_secret}")

    @property
    def csrf_token(self) -> str:
        """Its first half ties a form to the browser, and its second half to the user."""
        return self.browser_token + hash_secret(f"{self.form_secret} {self.audit_name}")

    def is_own_form(self, token: str) -> bool:
        return hmac.compare_digest(token.encode(), self.csrf_token.encode())

    @property
    def may_operate(self) -> bool:
        return self.user is not None and self.user.role is Role.OPERATOR

    @property
    def audit_name(self) -> str:
        """The user's name as the audit log records it."""
        return f"user {self.user.name if self.user else ''}"

    def set_cookie(self, response: Response, name: str, value: str) -> None:
        """SameSite is Lax, so that a link from a workstation stays signed in."""
        response.set_cookie(
            name, value, path=ROOT, secure=self.is_secure, httponly=True, samesite="lax"
        )

    def with_cookie(self, response: Response) -> Response:
        """Only signing in sets the session's cookie, or a slow page could restore an old one."""
        self.set_cookie(response, f"{self.cookie}-form", self.form_secret)
        return response


class _NotSignedInError(Exception):
    pass


def install_console(app: FastAPI, console: ConsoleContext) -> None:
    app.state.console = console
    problems.install_error_handlers(app, rendering.error_page)
    app.include_router(rendering.router)
    app.include_router(router)

    @app.exception_handler(_NotSignedInError)
    def redirect_to_sign_in(request: Request, _: Exception) -> Response:
        if rendering.REFRESH_HEADER in request.headers:
            return Response(status_code=HTTPStatus.FORBIDDEN)
        if request.method != "GET":
            return to_sign_in(referring_page(request), has_ended=True)
        return to_sign_in(request.url.path + (f"?{request.url.query}" if request.url.query else ""))


def to_sign_in(then: str, *, has_ended: bool = False) -> Response:
    """``has_ended`` tells the user that the form that she sent was not acted on."""
    query = {"then": then} | ({"ended": "1"} if has_ended else {})
    return redirect(f"{SIGN_IN}?{urlencode(query)}")


def _browser_session(request: Request) -> BrowserSession:
    console: ConsoleContext = request.app.state.console
    settings = console.settings()
    cookie = f"densa-{console.port}"
    is_proxy = settings.trusts(client_address(request))
    forwarded = request.headers.get("x-forwarded-proto") if is_proxy else None
    session = BrowserSession(
        cookie,
        _cookie_secret(request, cookie),
        _cookie_secret(request, f"{cookie}-form"),
        is_secure="https" in (request.url.scheme, forwarded),
    )
    request.state.browser_session = session
    if is_proxy and settings.user_header in request.headers:
        session.user = _proxy_user(request, console.users, settings)
        session.is_by_proxy = True
    else:
        session.user = console.users.of_session(session.secret)
    return session


def _cookie_secret(request: Request, name: str) -> str:
    secret = request.cookies.get(name, "")
    return secret if re.fullmatch(r"[\w-]{43}", secret, re.ASCII) else new_secret()


def _proxy_user(request: Request, users: UserStore, settings: SignInSettings) -> User:
    """Return the user that the proxy names. An account takes precedence over her groups."""
    name = _single_header(request, settings.user_header)
    if is_user_name(name):
        if user := users.get(name):
            return user
        if role := settings.role_without_account(_single_header(request, settings.groups_header)):
            return User(name, role)
    raise RefusedError(
        "The proxy names a user who has no account here, and no group that gives her a role.",
        "An administrator adds an account with `densa user add NAME --no-password`, "
        "or her group to `console.reader_groups`.",
    )


def _single_header(request: Request, name: str) -> str:
    """Of two such headers one may be forged, so neither counts."""
    values = request.headers.getlist(name)
    return values[0].encode("latin-1").decode(errors="replace") if len(values) == 1 else ""


AnySession = Annotated[BrowserSession, Depends(_browser_session)]


def _require_sign_in(session: AnySession) -> BrowserSession:
    if session.user is None:
        raise _NotSignedInError
    return session


def is_from_console(request: Request, session: BrowserSession, token: str) -> bool:
    """Whether a form came from a page of this console in this browser, whoever was signed in."""
    is_same_origin = request.headers.get("sec-fetch-site", "same-origin") == "same-origin"
    expected = session.browser_token.encode()
    return is_same_origin and hmac.compare_digest(token.encode()[: len(expected)], expected)


def require_console_form(request: Request, session: AnySession, token: FormText = "") -> None:
    if not is_from_console(request, session, token):
        raise RefusedError(
            "The form is out of date, or did not come from this console. Nothing was changed.",
            "Load the page again. The console needs cookies.",
        )


SignedInSession = Annotated[BrowserSession, Depends(_require_sign_in)]


def require_csrf_token(
    request: Request, session: SignedInSession, token: FormText = ""
) -> BrowserSession:
    require_console_form(request, session, token)
    if not session.is_own_form(token):
        raise RefusedError(
            "Someone else has signed in since this page was loaded. Nothing was changed.",
            "Load the page again, and check whose name is at its top.",
        )
    return session


CsrfCheckedSession = Annotated[BrowserSession, Depends(require_csrf_token)]


def _require_operator(session: CsrfCheckedSession) -> BrowserSession:
    if not session.may_operate:
        raise RefusedError("Only an operator may do that.", "Ask one, or have your role changed.")
    return session


def _require_operator_before_body(session: SignedInSession) -> BrowserSession:
    return _require_operator(session)


OperatorSession = Annotated[BrowserSession, Depends(_require_operator)]
UploadingOperator = Annotated[BrowserSession, Depends(_require_operator_before_body)]
"""The body is still unread, so the route must pass the form's token to `require_csrf_token`."""


@router.get(SIGN_IN)
def sign_in_form(
    request: Request, session: AnySession, then: str = "", *, ended: bool = False
) -> Response:
    if session.user:
        return redirect(_safe_redirect_target(then))
    fault = "Your session had ended, so your last click has not taken effect." if ended else ""
    return _sign_in_page(request, then, fault=fault)


@router.post(SIGN_IN)
def sign_in(
    request: Request,
    session: AnySession,
    *,
    token: FormText = "",
    name: FormText = "",
    password: FormText = "",
    then: FormText = "",
) -> Response:
    """Sign in. An unknown name is not audited, since it may be a password in the wrong field."""
    if not is_from_console(request, session, token):  # another window may have set the cookie
        fault = "That form was out of date. Sign in again. The console needs cookies."
        return _sign_in_page(request, then, fault=fault, status=HTTPStatus.FORBIDDEN)
    console: ConsoleContext = request.app.state.console
    name = name.strip()
    address = client_address(request)
    throttle_keys = (address, f"account {name.casefold()}")
    credentials = f"{name.casefold()} {password}"
    try:
        is_new_attempt = [console.throttle.attempt(key, credentials) for key in throttle_keys]
    except ThrottledError as error:
        return _sign_in_page(request, then, name, str(error), HTTPStatus.TOO_MANY_REQUESTS)
    lifetime = timedelta(hours=console.settings().session_hours)
    if (secret := console.users.sign_in(name, password, lifetime)) is None:
        if all(is_new_attempt):
            known = console.users.get(name)
            console.audit.record("sign_in_refused", user=known and known.name, address=address)
        return _sign_in_page(
            request, then, name, "The name or the password is wrong.", HTTPStatus.FORBIDDEN
        )
    for key in throttle_keys:
        console.throttle.mark_verified(key, credentials)
    console.users.sign_out(session.secret)  # another window may have signed in
    response = redirect(_safe_redirect_target(then))
    session.set_cookie(response, session.cookie, secret)
    return response


@router.post(f"{ROOT}/sign-out", dependencies=[Depends(require_console_form)])
def sign_out(request: Request, session: AnySession) -> Response:
    """End the browser's present session, also from a window that an earlier one has left open."""
    request.app.state.console.users.sign_out(session.secret)
    return redirect(SIGN_IN)


def _sign_in_page(
    request: Request, then: str, name: str = "", fault: str = "", status: int = HTTPStatus.OK
) -> Response:
    has_users = request.app.state.console.users.exist()
    return render_page(
        request, "sign_in", status, then=then, name=name, fault=fault, has_users=has_users
    )


def _safe_redirect_target(address: str) -> str:
    """After sign-in, redirect only to a page of the console."""
    return address if address.startswith(f"{ROOT}/") and address.isprintable() else f"{ROOT}/"
