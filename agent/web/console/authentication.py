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
from agent.web.console.rendering import ROOT, redirect, render_page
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
    """A browser's secret cookie, which is replaced at sign-in. Its hash is the CSRF token."""

    cookie: str
    secret: str
    is_secure: bool
    user: User | None = None
    is_by_proxy: bool = False

    @property
    def csrf_token(self) -> str:
        return hash_secret(f"form {self.secret}")

    @property
    def may_operate(self) -> bool:
        return self.user is not None and self.user.role is Role.OPERATOR

    @property
    def audit_name(self) -> str:
        """The user's name as the audit log records it."""
        return f"user {self.user.name if self.user else ''}"

    def with_cookie(self, response: Response) -> Response:
        """Set the cookie. SameSite is Lax, so that a link from a workstation stays signed in."""
        response.set_cookie(
            self.cookie,
            self.secret,
            path=ROOT,
            secure=self.is_secure,
            httponly=True,
            samesite="lax",
        )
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
        here = request.url.path + (f"?{request.url.query}" if request.url.query else "")
        return redirect(
            f"{SIGN_IN}?{urlencode({'then': here})}" if request.method == "GET" else SIGN_IN
        )


def _browser_session(request: Request) -> BrowserSession:
    console: ConsoleContext = request.app.state.console
    settings = console.settings()
    cookie = f"densa-{console.port}"
    is_proxy = settings.trusts(client_address(request))
    forwarded = request.headers.get("x-forwarded-proto") if is_proxy else None
    secret = request.cookies.get(cookie, "")
    if not re.fullmatch(r"[\w-]{43}", secret, re.ASCII):
        secret = new_secret()
    session = BrowserSession(cookie, secret, is_secure="https" in (request.url.scheme, forwarded))
    request.state.browser_session = session
    if is_proxy and (names := request.headers.getlist(settings.user_header)):
        session.user = _proxy_user(console, settings, names)
        session.is_by_proxy = True
    else:
        session.user = console.users.of_session(secret)
    return session


def _proxy_user(console: ConsoleContext, settings: SignInSettings, names: list[str]) -> User:
    """Return the user that the proxy names. With two headers, one may be forged, so refuse."""
    name = names[0].encode("latin-1").decode(errors="replace")
    if len(names) == 1 and is_user_name(name):
        if user := console.users.get(name):
            return user
        if settings.proxy_role == "reader":
            return User(name, Role.READER)
    raise RefusedError(
        "The proxy names a user who has no account here.",
        "An administrator adds one with `densa user add NAME --no-password`.",
    )


AnySession = Annotated[BrowserSession, Depends(_browser_session)]


def _require_sign_in(session: AnySession) -> BrowserSession:
    if session.user is None:
        raise _NotSignedInError
    return session


def _check_csrf_token(request: Request, session: AnySession, token: FormText = "") -> None:
    is_same_origin = request.headers.get("sec-fetch-site", "same-origin") == "same-origin"
    if not (is_same_origin and hmac.compare_digest(token.encode(), session.csrf_token.encode())):
        raise RefusedError(
            "The form is out of date, or did not come from this console. Nothing was changed.",
            "Load the page again. The console needs cookies.",
        )


SignedInSession = Annotated[BrowserSession, Depends(_require_sign_in)]


def require_csrf_token(
    request: Request, session: SignedInSession, token: FormText = ""
) -> BrowserSession:
    _check_csrf_token(request, session, token)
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
def sign_in_form(request: Request, session: AnySession, then: str = "") -> Response:
    return redirect(_safe_redirect_target(then)) if session.user else _sign_in_page(request, then)


@router.post(SIGN_IN, dependencies=[Depends(_check_csrf_token)])
def sign_in(
    request: Request,
    session: AnySession,
    name: FormText = "",
    password: FormText = "",
    then: FormText = "",
) -> Response:
    """Sign in. An unknown name is not audited, since it may be a password in the wrong field."""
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
    session.secret = secret
    return session.with_cookie(redirect(_safe_redirect_target(then)))


@router.post(f"{ROOT}/sign-out")
def sign_out(request: Request, session: CsrfCheckedSession) -> Response:
    request.app.state.console.users.sign_out(session.secret)
    session.secret = new_secret()
    return session.with_cookie(redirect(SIGN_IN))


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
