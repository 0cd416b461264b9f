"""Health, metrics and the list of models."""

from dataclasses import dataclass

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest

from agent.web.access import ThisSite, needs
from agent.workflows.results import serving_model
from agent.workflows.status import status_of
from birads.errors import DensaError
from birads.reasons import Reason
from enrollment.scopes import Scope
from inference.registry import Entry

router = APIRouter()

_PATIENCE_SECONDS = 5


@dataclass(frozen=True)
class Models:
    models: list[Entry]


@router.get("/healthz")
async def health() -> dict[str, str]:
    """Succeed while the daemon runs."""
    return {"status": "ok"}


@router.get("/readyz")
def readiness(site: ThisSite) -> dict[str, str]:
    """Succeed when a study would be assessed: a model is promoted, and it runs."""
    if site.serving.is_loading(_PATIENCE_SECONDS):
        raise DensaError("The model is being loaded.", "Ask again: an engine can take minutes.")
    model = serving_model(site)
    if model is Reason.MODEL_FAULT:
        raise DensaError("The promoted model cannot be loaded.", "`densa status` has the cause.")
    if isinstance(model, Reason):
        raise DensaError("Studies are stored, but not assessed.", model.sentence)
    return {"status": "ready"}


@router.get("/v1/models", dependencies=[needs(Scope.READ)])
def list_models(site: ThisSite) -> Models:
    """List the site's models, oldest first."""
    return Models(site.models.entries())


@router.get("/metrics", dependencies=[needs(Scope.METRICS)], response_class=Response)
def metrics(request: Request, site: ThisSite) -> Response:
    """Get the counts of `densa status` in Prometheus's text format."""
    status, registry = status_of(site), CollectorRegistry()
    for name, meaning, value in (
        ("images_received", "Images stored or pending", status.images.received),
        ("images_pending", "Images that wait to be rendered", status.images.pending),
        ("studies", "Studies stored", status.studies.total),
        ("studies_labelled", "Studies with a label and a usable image", status.studies.labelled),
        ("studies_pending", "Studies that wait to be assessed", status.studies.pending),
        ("jobs_failing", "Queued jobs whose last attempt failed", status.failing_jobs),
        ("model_serving", "1 if a model is promoted", status.model is not None),
        (
            "model_alerts",
            "Backends that have failed, or models that cannot load",
            len(status.alerts),
        ),
    ):
        Gauge(f"densa_{name}", meaning, registry=registry).set(value)
    set_aside = Gauge("densa_images_set_aside", "Images not used", ["reason"], registry=registry)
    for reason, count in status.images.set_aside.items():
        set_aside.labels(reason).set(count)
    sent = Gauge("densa_sent_bytes", "Bytes sent to the coordinator", ["kind"], registry=registry)
    for kind, totals in status.sent.items():
        sent.labels(kind).set(totals.bytes)
    if status.model and status.backend:
        running = Gauge("densa_model_info", "What serves", ["id", "backend"], registry=registry)
        running.labels(status.model, status.backend).set(1)
    text = generate_latest(registry) + generate_latest(request.app.state.meters.registry)
    return Response(text, media_type=CONTENT_TYPE_LATEST)
