"""The one port that sites reach: enrolment, the current model and Flower's Fleet API."""

import logging
from collections.abc import Awaitable, Callable
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from birads.errors import RefusedError
from coordinator.link import Link
from enrollment.authority import Authority
from enrollment.invitation import ROUTE, Admission, Application
from enrollment.keys import public_pem
from enrollment.registry import SiteRegistry

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 16 << 20


def create_gateway(registry: SiteRegistry, authority: Authority, link: Link) -> FastAPI:
    app = FastAPI(openapi_url=None)
    link.mount(app)
    bundle_key = public_pem(authority.bundle_key())

    @app.post(ROUTE)
    def enrol(application: Application) -> Admission:
        site = registry.admit(application)
        link.refresh()
        log.info("%s has enrolled.", site)
        return Admission(site=site, bundle_key=bundle_key)

    @app.exception_handler(RefusedError)
    def refuse(_: Request, error: RefusedError) -> Response:
        log.warning("Refused a site. %s", error.problem)
        return _problem(HTTPStatus.FORBIDDEN, error.problem, error.remedy)

    @app.exception_handler(RequestValidationError)
    def reject(_: Request, __: Exception) -> Response:
        return _problem(HTTPStatus.BAD_REQUEST, "This is no application.", "Use `densa enroll`.")

    @app.middleware("http")
    async def limit(
        request: Request, proceed: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        if "transfer-encoding" in request.headers:
            return _problem(HTTPStatus.LENGTH_REQUIRED, "The body has no length.", "State it.")
        if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
            problem = f"The body is larger than {MAX_BODY_BYTES >> 20} MB."
            return _problem(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, problem, "Send it in chunks.")
        return await proceed(request)

    return app


def _problem(status: HTTPStatus, detail: str, remedy: str) -> Response:
    body = {"title": status.phrase, "status": status, "detail": detail, "remedy": remedy}
    return JSONResponse(body, status, media_type="application/problem+json")
