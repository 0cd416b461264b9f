"""Assemble a site's web application: the REST API and the console."""

import threading
from collections.abc import Callable
from importlib.metadata import version

from anyio import CapacityLimiter
from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware

from agent.home.site import Site
from agent.web import changes, history, metrics, operations, predictions, problems, stow, studies
from agent.web.authentication import TokenCheck
from agent.web.console.site import add_console
from agent.web.console.tasks import label_import
from agent.web.long_polling import MAX_WAITING
from agent.web.request_limits import BodyLimit, ConcurrencyLimit
from agent.web.request_metrics import RequestMetrics
from birads.manifest import intended_use_notice
from dicom_bridge.decoding.pool import DecoderPool

_MAX_CONCURRENT_ASSESSMENTS = 8
_DECODING_THREADS_PER_DECODER = 2  # the other one prepares an image, or uses a spare decoder


def create_app(
    site: Site,
    decoders: DecoderPool,
    fault: Callable[[], str | None] = lambda: None,
    storing_fault: Callable[[], str | None] = lambda: None,
) -> FastAPI:
    """Create the application. Both callbacks return a problem that /readyz reports, or None.

    ``fault`` is a failure of the daemon itself, and ``storing_fault`` a failure to store images.
    """
    app = FastAPI(
        title="Densa",
        version=version("densa"),
        summary=f"BI-RADS breast density. {intended_use_notice()}",
        responses=problems.OPENAPI_RESPONSES,
        generate_unique_id_function=lambda route: route.name,
        # FastAPI's documentation pages load their scripts from the internet.
        docs_url=None,
        redoc_url=None,
    )
    http = site.settings.http
    app.state.site = site
    app.state.decoders = decoders
    app.state.fault = fault
    app.state.storing_fault = storing_fault
    app.state.token_check = TokenCheck(site.tokens, site.buffered_audit)
    app.state.stopping = threading.Event()
    app.state.uploads = ConcurrencyLimit(http.max_queue, "uploads")
    app.state.waiting = ConcurrencyLimit(MAX_WAITING, "waiting requests")
    # Uploads have threads of their own, so that a full queue never holds up a reader's lookup.
    app.state.decoding = CapacityLimiter(_DECODING_THREADS_PER_DECODER * decoders.size)
    app.state.assessing = CapacityLimiter(_MAX_CONCURRENT_ASSESSMENTS)
    app.state.request_metrics = RequestMetrics(app.state.uploads)
    site.model_cache.observe = app.state.request_metrics.batches.observe
    add_console(app, site)
    app.add_middleware(
        BodyLimit,
        uploads={predictions.PATH: http.max_upload_mb} | label_import.BODY_LIMIT_MB,
        streams=(stow.PATH,),
    )
    if http.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=http.cors_origins,
            allow_methods=["GET", "POST", "PUT"],
            allow_headers=["Authorization", "Content-Type"],
            allow_private_network=True,
            expose_headers=["Retry-After"],
        )
    for module in (predictions, studies, history, changes, operations, metrics):
        app.include_router(module.router)
    return app
