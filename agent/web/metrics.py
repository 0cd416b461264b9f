"""The site's status in Prometheus's text format."""

from collections import Counter

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest

from agent.health.alert_codes import AlertCode
from agent.health.drift_metrics import DeviceDrift
from agent.health.status import read_site_status
from agent.web.authentication import CurrentSite, require_scope
from agent.web.common_metrics import add_ports, add_verdict
from birads.density import Density
from enrollment.scopes import TokenScope
from federation.protocol import CONNECTED

router = APIRouter()


@router.get("/metrics", dependencies=[require_scope(TokenScope.METRICS)], response_class=Response)
def metrics(request: Request, site: CurrentSite) -> Response:
    """Get the counts of `densa status` in Prometheus's text format."""
    status = read_site_status(site)
    federation = status.federation
    alerts = Counter(alert.code for alert in status.problems)
    registry = CollectorRegistry()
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
            alerts[AlertCode.MODEL],
        ),
        ("disk_free_bytes", "Free disk space above dicom.min_free_mb", status.disk.free_bytes),
        ("results_waiting", "Objects and messages that wait to be sent", status.results.waiting),
        (
            "jobs_awaiting_approval",
            "Federated jobs that wait for approval",
            federation.jobs_waiting if federation else 0,
        ),
        (
            "coordinator_connected",
            "1 if the site is connected to its coordinator",
            bool(federation and federation.connection == CONNECTED),
        ),
    ):
        Gauge(f"densa_{name}", meaning, registry=registry).set(value)
    set_aside = Gauge("densa_images_set_aside", "Images not used", ["reason"], registry=registry)
    for reason, count in status.images.set_aside.items():
        set_aside.labels(reason).set(count)
    sent = Gauge("densa_sent_bytes", "Bytes sent to the coordinator", ["kind"], registry=registry)
    for kind, totals in status.sent.items():
        sent.labels(kind).set(totals.bytes)
    meaning = "Studies by what has become of their results for the PACS and the RIS"
    delivered = Gauge("densa_result_studies", meaning, ["state"], registry=registry)
    for state, count in vars(status.results.studies).items():
        delivered.labels(state).set(count)
    if status.model and status.backend:
        model_info = Gauge(
            "densa_model_info",
            "The serving model and its backend",
            ["id", "backend"],
            registry=registry,
        )
        model_info.labels(status.model, status.backend).set(1)
    add_verdict(registry, status.verdict, status.problems)
    _add_devices(registry, status.devices)
    add_ports(registry, status.ports)
    text = generate_latest(registry) + generate_latest(request.app.state.request_metrics.registry)
    return Response(text, media_type=CONTENT_TYPE_LATEST)


def _add_devices(registry: CollectorRegistry, devices: list[DeviceDrift]) -> None:
    def gauge(name: str, meaning: str, *extra_labels: str) -> Gauge:
        labels = ["device", "software", "kind", "window", *extra_labels]
        return Gauge(f"densa_device_{name}", meaning, labels, registry=registry)

    mix = gauge("category_ratio", "The share of assessed studies in a category", "category")
    gauges = {
        "studies": gauge("studies", "Assessed studies in the window"),
        "distance": gauge("distance", "The median distance from the training data"),
        "not_assessed": gauge("not_assessed_ratio", "The share of studies not assessed"),
        "kappa": gauge("kappa", "Linear kappa against the radiologists"),
    }
    meaning, labels = "1 for each finding on a device", ["device", "software", "kind", "code"]
    findings = Gauge("densa_device_alert", meaning, labels, registry=registry)
    for each in devices:
        for window, figures in (("reference", each.reference), ("recent", each.recent)):
            for density, share in zip(Density, figures.mix, strict=False):
                mix.labels(each.device, each.software, each.kind, window, density).set(share)
            for name, values in gauges.items():
                if (value := getattr(figures, name)) is not None:
                    values.labels(each.device, each.software, each.kind, window).set(value)
        for code in each.findings:
            findings.labels(each.device, each.software, each.kind, code).set(1)
