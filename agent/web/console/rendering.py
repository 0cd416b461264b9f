"""Render the templates. All text is escaped, and a page may load only the console's files."""

import hashlib
import re
from collections.abc import Mapping
from http import HTTPStatus
from importlib import resources
from typing import Any
from urllib.parse import urlsplit

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from agent.terminal import format_bytes, format_kappa, format_percent
from agent.web.problems import SchemaError
from birads.cautions import cautions_of
from birads.dates import format_local_time
from birads.errors import ConflictError, DensaError, NotFoundError
from birads.manifest import intended_use_notice
from birads.plurals import count_of
from birads.result import study_advice

ROOT = "/console"
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src 'self'; style-src 'self'; "
    "script-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
REFRESH_HEADER = "Densa-Refresh"
"""console.js sends it when it updates a page. Its value is the version that the page shows."""

_FILES = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}

router = APIRouter(include_in_schema=False)


class StaleFormError(ConflictError):
    """What a form acts on has changed since its page was loaded."""


def version_of(*facts: object) -> str:
    """Return a digest of the facts that a page or a form shows. Their repr must be stable."""
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]


def require_unchanged(seen: str, version: str, what: str) -> None:
    """Refuse a form whose `parts.seen_field` has another version. Call it in the transaction."""
    if seen != version:
        raise StaleFormError(
            f"{what} has changed since this page was loaded. Nothing was done.",
            "Look at the page again, and then decide.",
        )


def require_unchanged_if_seen(seen: str, version: str, what: str) -> None:
    """For a route that a script may post to without loading its page."""
    require_unchanged(seen or version, version, what)


def not_modified(request: Request, version: str) -> Response | None:
    """Answer a refresh of a page that is up to date, if rendering it is costly or audited."""
    if request.headers.get(REFRESH_HEADER) != version:
        return None
    return Response(status_code=HTTPStatus.NO_CONTENT, headers=SECURITY_HEADERS)


def referring_page(request: Request) -> str:
    """Return the path and query of the console's page that a form was on, or else an empty text."""
    try:
        page = urlsplit(request.headers.get("referer", ""))
    except ValueError:
        return ""
    address = page.path + (f"?{page.query}" if page.query else "")
    return address if address.startswith(f"{ROOT}/") else ""


def render_page(
    request: Request, template: str, status: int = HTTPStatus.OK, version: str = "", **values: Any
) -> Response:
    """A page that has a ``version`` can answer its refreshes with `not_modified`."""
    session = getattr(request.state, "browser_session", None)
    console = request.app.state.console
    text = TEMPLATES.get_template(f"{template}.html").render(
        console=console, session=session, path=request.url.path, version=version, **values
    )
    response = HTMLResponse(text.encode(errors="replace"), status, SECURITY_HEADERS)
    if session and REFRESH_HEADER not in request.headers:
        session.with_cookie(response)
    return response


def redirect(to: str) -> Response:
    return RedirectResponse(to, HTTPStatus.SEE_OTHER, SECURITY_HEADERS)


def error_page(
    request: Request, status: int, error: DensaError, headers: Mapping[str, str] | None
) -> Response | None:
    if not request.url.path.startswith(ROOT):
        return None
    if isinstance(error, SchemaError):
        error = DensaError(error.problem, "Check the link.")
    title = "Nothing was done" if isinstance(error, StaleFormError) else HTTPStatus(status).phrase
    back = referring_page(request) if request.method == "POST" else ""
    response = render_page(request, "error", status, title=title, error=error, back=back)
    response.headers.update(headers or {})
    return response


@router.get("/")
def home() -> Response:
    return redirect(f"{ROOT}/")


@router.get(ROOT + "/static/{name}")
def static(name: str) -> Response:
    if name not in _FILES:
        raise NotFoundError("There is no such file.", "Check the link.")
    content = (resources.files(__package__) / "static" / name).read_bytes()
    return Response(
        content,
        headers=SECURITY_HEADERS | {"Cache-Control": "max-age=300"},
        media_type=_FILES[name],
    )


def _format_prose(text: object) -> Markup:
    """Escape the text, set paths and what is in backticks as code, and keep a time on one line."""
    html = re.sub(r"`([^`]+)`|(?<!\S)(/[\w./-]*\w)", r"<code>\1\2</code>", str(escape(text)))
    return Markup(re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d", r'<span class="whole">\g<0></span>', html))


TEMPLATES = Environment(
    loader=PackageLoader(__package__ or ""),
    autoescape=True,
    undefined=StrictUndefined,  # an unknown name is an error, not a blank
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.filters |= {
    "prose": _format_prose,
    "advice": study_advice,
    "local": format_local_time,
    "percent": format_percent,
    "kappa": format_kappa,
    "size": format_bytes,
    "count_of": count_of,
    "cautions": cautions_of,
    "number": "{:,}".format,
}
TEMPLATES.globals["notice"] = intended_use_notice()
