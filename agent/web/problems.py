"""Answer errors with RFC 9457 problem details, which have a remedy and no request data."""

import sqlite3
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from birads.errors import (
    ConflictError,
    DensaError,
    GoneError,
    InputError,
    LimitError,
    NotFoundError,
    RefusedError,
)
from birads.frozen_model import FrozenModel
from birads.transient_faults import TransientError, transient_cause
from enrollment.throttle import WINDOW_SECONDS, ThrottledError
from store.database import explain_sqlite_error

MEDIA_TYPE = "application/problem+json"
RETRY_LATER = {"Retry-After": "2"}

_SEE_SCHEMA = "See /openapi.json for the routes and what they take."


class BusyError(DensaError):
    """Too many requests of one kind are in progress."""


class ProblemDetails(FrozenModel):
    """``detail`` gives the cause and then the remedy, which ``remedy`` repeats alone."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    remedy: str


class UnauthorisedError(DensaError):
    """The request has no valid token."""


class BodyTimeoutError(DensaError):
    """The request's body has stopped arriving."""


class SchemaError(InputError):
    """The request matches no route, or not its schema. The remedy is for a programmer."""


class MediaTypeError(DensaError):
    """The body is of a type that the route does not take."""


class NotAcceptableError(DensaError):
    """The request accepts no type that the route answers in."""


class BadRequestError(DensaError):
    """The body of a STOW-RS request is malformed, for which PS3.18 has status 400."""


_STATUSES = {
    BadRequestError: HTTPStatus.BAD_REQUEST,
    NotAcceptableError: HTTPStatus.NOT_ACCEPTABLE,
    UnauthorisedError: HTTPStatus.UNAUTHORIZED,
    ThrottledError: HTTPStatus.TOO_MANY_REQUESTS,
    BodyTimeoutError: HTTPStatus.REQUEST_TIMEOUT,
    MediaTypeError: HTTPStatus.UNSUPPORTED_MEDIA_TYPE,
    LimitError: HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    InputError: HTTPStatus.UNPROCESSABLE_ENTITY,
    NotFoundError: HTTPStatus.NOT_FOUND,
    GoneError: HTTPStatus.GONE,
    ConflictError: HTTPStatus.CONFLICT,
    RefusedError: HTTPStatus.FORBIDDEN,
    DensaError: HTTPStatus.SERVICE_UNAVAILABLE,
}

_HEADERS = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    HTTPStatus.TOO_MANY_REQUESTS: {"Retry-After": str(WINDOW_SECONDS)},
    HTTPStatus.REQUEST_TIMEOUT: {"Connection": "close"},
    HTTPStatus.SERVICE_UNAVAILABLE: RETRY_LATER,
}

OPENAPI_RESPONSES: dict[int | str, dict[str, Any]] = {
    codes: {
        "description": "Problem details (RFC 9457).",
        "content": {MEDIA_TYPE: {"schema": ProblemDetails.model_json_schema()}},
    }
    for codes in ("4XX", "5XX")
}


def _problem_response(
    status: int, error: DensaError, headers: Mapping[str, str] | None
) -> Response:
    title = HTTPStatus(status).phrase
    problem = ProblemDetails(title=title, status=status, detail=str(error), remedy=error.remedy)
    return JSONResponse(problem.model_dump(), status, headers, MEDIA_TYPE)


ErrorPageRenderer = Callable[[Request, int, DensaError, Mapping[str, str] | None], Response | None]


def install_error_handlers(app: FastAPI, as_page: ErrorPageRenderer) -> None:
    """``as_page`` renders the error as HTML for a console request, and else returns None."""

    def respond(
        request: Request, status: int, error: DensaError, headers: Mapping[str, str] | None = None
    ) -> Response:
        return as_page(request, status, error, headers) or _problem_response(status, error, headers)

    @app.exception_handler(sqlite3.Error)
    def on_database_error(request: Request, error: sqlite3.Error) -> Response:
        if (cause := explain_sqlite_error(error)) is None:
            raise error
        return on_densa_error(request, cause)

    @app.exception_handler(OSError)
    @app.exception_handler(MemoryError)
    def on_host_error(request: Request, error: Exception) -> Response:
        if (cause := transient_cause(error)) is None:
            raise error
        return on_densa_error(
            request, TransientError(f"The host has failed on this request ({cause}).")
        )

    @app.exception_handler(DensaError)
    def on_densa_error(request: Request, error: DensaError) -> Response:
        status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
        if isinstance(error, BusyError):
            request.app.state.request_metrics.busy.inc()
        return respond(request, status, error, _HEADERS.get(status))

    @app.exception_handler(RequestValidationError)
    def on_invalid_request(request: Request, error: RequestValidationError) -> Response:
        faults = "; ".join(
            f"{'.'.join(str(part)[:40] for part in fault['loc'])}: {fault['msg']}"
            for fault in error.errors()[:5]
        )
        is_not_json = isinstance(error.body, bytes)
        remedy = "Send JSON, with Content-Type: application/json." if is_not_json else _SEE_SCHEMA
        return on_densa_error(request, SchemaError(f"The request is invalid ({faults}).", remedy))

    @app.exception_handler(HTTPException)
    def on_http_error(request: Request, error: HTTPException) -> Response:
        if isinstance(error.__cause__, DensaError):  # FastAPI wraps what reading a body raises
            return on_densa_error(request, error.__cause__)
        return respond(
            request, error.status_code, SchemaError(f"{error.detail}.", _SEE_SCHEMA), error.headers
        )

    @app.exception_handler(ClientDisconnect)
    def on_disconnect(request: Request, _: Exception) -> Response:
        return respond(
            request,
            HTTPStatus.BAD_REQUEST,
            DensaError("The request body is incomplete.", "Send it again."),
        )

    @app.exception_handler(Exception)
    def on_unexpected_error(request: Request, _: Exception) -> Response:
        error = DensaError("Densa failed on this request.", "Try again, and see the site's log.")
        return respond(request, HTTPStatus.INTERNAL_SERVER_ERROR, error)
