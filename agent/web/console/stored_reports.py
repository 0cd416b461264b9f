"""Serve a report that a command has written as one HTML file."""

from datetime import UTC, datetime
from pathlib import Path

from fastapi import Response

from agent.web.console.rendering import SECURITY_HEADERS
from birads.errors import NotFoundError

# A report has its styles and plots inline. The sandbox denies it scripts and cookies.
REPORT_POLICY = (
    "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'; frame-ancestors 'none'"
)


def report_response(path: Path, *, download: bool = False) -> Response:
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        raise NotFoundError("That report has not been written.", "Go back to its page.") from None
    headers = SECURITY_HEADERS | {"Content-Security-Policy": REPORT_POLICY}
    if download:
        headers["Content-Disposition"] = f'attachment; filename="{path.name}"'
    return Response(content, headers=headers, media_type="text/html")


def written_at(path: Path) -> str | None:
    try:
        return datetime.fromtimestamp(path.stat().st_mtime, UTC).isoformat()
    except FileNotFoundError:
        return None
