"""The coordinator's sites, jobs and alerts in Prometheus's text format."""

import shutil
from collections import Counter
from datetime import datetime
from typing import get_args

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest

from agent.health.status import read_coordinator_status
from agent.home.coordinator import CoordinatorHome
from agent.web.authentication import require_scope
from agent.web.common_metrics import add_ports, add_verdict
from coordinator.fleet_view import FleetSite, SiteState
from coordinator.job_queue import TrainingJobState
from enrollment.scopes import TokenScope

router = APIRouter()


@router.get("/metrics", dependencies=[require_scope(TokenScope.METRICS)], response_class=Response)
def metrics(request: Request) -> Response:
    coordinator: CoordinatorHome = request.app.state.coordinator
    fleet, registry = coordinator.fleet(), CollectorRegistry()
    sites = Gauge("densa_sites", "Sites in each state", ["state"], registry=registry)
    for state in SiteState:
        sites.labels(state).set(sum(site.state is state for site in fleet))
    jobs = Gauge("densa_federated_jobs", "Jobs in each state", ["state"], registry=registry)
    states = Counter(job.state for job in coordinator.jobs.all())
    for name in get_args(TrainingJobState):
        jobs.labels(name).set(states[name])
    free = Gauge("densa_coordinator_disk_free_bytes", "Free disk space", registry=registry)
    free.set(shutil.disk_usage(coordinator.home).free)
    current = Gauge(
        "densa_release_info", "The current release", ["name", "model"], registry=registry
    )
    if release := coordinator.releases.current():
        current.labels(release.name, release.model).set(1)
    _add_sites(registry, [site for site in fleet if site.is_member])
    status = read_coordinator_status(coordinator, fleet)
    add_verdict(registry, status.verdict, status.problems)
    add_ports(registry, status.ports)
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)


def _add_sites(registry: CollectorRegistry, members: list[FleetSite]) -> None:
    """A stale report gives only its time, so that no graph goes on with old figures."""

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"densa_site_{name}", meaning, ["site", *labels], registry=registry)

    online = gauge("online", "1 if the site is connected")
    absent = gauge("not_training", "1 for the reason why the site does not train", "reason")
    contact = gauge("last_contact_timestamp_seconds", "When the site was last heard from")
    reported = gauge("report_timestamp_seconds", "When its last fleet report arrived")
    stale = gauge("report_stale", "1 if that report is out of date")
    info = gauge("info", "Its version of Densa", "software")
    serving = gauge("model_info", "Its serving model", "model", "release", "standing")
    older = gauge("older_release", "1 if it cannot read all that the coordinator can send")
    patients = gauge("labelled_patients", "Its labelled patients, rounded")
    devices = gauge("devices", "The models of device that it reports")
    alerts = gauge("alert", "1 for each alert that it reports", "code")
    for site in members:
        online.labels(site.name).set(site.state is SiteState.ONLINE)
        older.labels(site.name).set(bool(site.lacks))
        if site.reason:
            absent.labels(site.name, site.reason).set(1)
        if site.last_contact:
            contact.labels(site.name).set(datetime.fromisoformat(site.last_contact).timestamp())
        if site.reported_at:
            reported.labels(site.name).set(datetime.fromisoformat(site.reported_at).timestamp())
            stale.labels(site.name).set(site.report_is_stale)
        if report := site.current_report:
            info.labels(site.name, report.software).set(1)
            if model := site.serving:
                serving.labels(site.name, model.model, model.release or "", model.standing).set(1)
            devices.labels(site.name).set(len(report.devices))
            if report.labelled_patients:
                patients.labels(site.name).set(report.labelled_patients)
            for code in report.alerts:
                alerts.labels(site.name, code).set(1)
