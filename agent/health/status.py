"""Read the status of a site or a coordinator from its home, whether or not the daemon runs."""

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

from agent.backfill.progress import BackfillProgress, backfill_progress
from agent.health.alert_codes import Alert
from agent.health.alerts import (
    coordinator_alerts,
    serving_objection,
    site_alerts,
    usable_disk_bytes,
)
from agent.health.drift_metrics import DeviceDrift, load_device_drift
from agent.health.verdict import Verdict, coordinator_verdict, site_verdict
from agent.home.daemon_state import (
    PortState,
    read_daemon_state,
    settings_awaiting_restart,
    settings_in_use,
)
from agent.home.job_kinds import JobKind
from agent.home.site import Site
from agent.home.state_keys import (
    CLOCK_SKEW,
    CONNECTION_STATE,
    CURRENT_TASK,
    FAILED_SYNTAXES,
    LOADED_MODELS,
    LOCAL_BASELINE,
    CurrentTask,
    LocalBaseline,
)
from agent.models.adaptation_proposal import propose_adaptation
from agent.models.lineage import count_patients_needed, describe_patients_needed
from agent.participation.job_approval import (
    JobApproval,
    connection_blocker,
    list_job_approvals,
    policy_acceptance_problem,
)
from birads.screening import OVERRIDING_SETTINGS
from birads.split import Split
from federation.answer_quota import SENT_EVENT
from store import lock
from store.site.outbox import DeliveryState, StudyDeliveries

if TYPE_CHECKING:
    from agent.home.coordinator import CoordinatorHome
    from coordinator.fleet_view import FleetSite


@dataclass(frozen=True)
class ImageCounts:
    """``received`` includes the ``pending`` ones, which wait to be rendered."""

    received: int
    pending: int
    usable: int
    set_aside: dict[str, int]


@dataclass(frozen=True)
class StudyCounts:
    total: int
    labelled: int
    pending: int


@dataclass(frozen=True)
class DiskStatus:
    """``free_bytes`` is the space above dicom.min_free_mb. Without traffic there is no forecast."""

    free_bytes: int
    bytes_per_day: int
    days_until_full: int | None


@dataclass(frozen=True)
class DeliveryStatus:
    """Counts of objects for the PACS and messages for the RIS. ``failure`` is why some wait.

    ``studies`` counts each study once.
    """

    pacs: str | None
    ris: str | None
    sent: int
    waiting: int
    held: int
    failure: str | None
    studies: StudyDeliveries


@dataclass(frozen=True)
class SentTotals:
    messages: int
    bytes: int


@dataclass(frozen=True)
class FederationStatus:
    """``alone`` is the result of the last job's closed-form fit on this site's patients only.

    ``task`` is what the site is working on. A positive skew is ahead of the coordinator's clock.
    """

    coordinator: str
    site: str
    connection: str
    alone: LocalBaseline | None
    task: CurrentTask | None
    jobs_waiting: int
    clock_skew_seconds: int | None


@dataclass(frozen=True)
class SiteStatus:
    """``admitted_by`` names the setting that decides about a reason in ``images.set_aside``.

    ``patients_needed`` is about how many more labelled patients it takes to validate a model.
    ``proposal`` says that enough labels have arrived for an adaptation. ``problems`` are the
    ``alerts``, each with its code. Settings are given as the running daemon uses them, and
    ``awaiting_restart`` names those that differ in the file.
    """

    site: str
    verdict: Verdict
    running: bool
    dicom: str | None
    dicomweb: str
    http: str
    hl7: str | None
    ports: tuple[PortState, ...]
    awaiting_restart: list[str]
    images: ImageCounts
    admitted_by: dict[str, str]
    failed_syntaxes: list[str]
    disk: DiskStatus
    results: DeliveryStatus
    backfill: BackfillProgress | None
    studies: StudyCounts
    patients: dict[Split, int]
    model: str | None
    model_objection: str | None
    model_warnings: list[str]
    backend: str | None
    shadow: str | None
    alerts: list[str]
    problems: list[Alert]
    devices: list[DeviceDrift]
    patients_needed: int
    patients_needed_in_words: str | None
    proposal: str | None
    failing_jobs: int
    federation: FederationStatus | None
    sent: dict[str, SentTotals]
    sent_masked: dict[str, int]


def read_site_status(site: Site) -> SiteStatus:
    with site.cohorts.counting_once():
        return _site_status(site)


def _site_status(site: Site) -> SiteStatus:
    running, settings = lock.is_held(site.lock), settings_in_use(site)
    dicom, hl7 = settings.dicom, settings.hl7
    pending, stored = site.spool.count(), site.catalogue.count_by_reason()
    labelled, patients = site.cohorts.count()
    serving = site.models.serving_id()
    loaded = (site.shared_state.get(LOADED_MODELS) if running else None) or {}
    report = site.models.validation(serving) if serving else None
    problems = site_alerts(site)
    proposal = propose_adaptation(site)
    return SiteStatus(
        site=settings.site,
        verdict=site_verdict(problems, is_running=running, has_model=bool(serving)),
        running=running,
        dicom=dicom.address if dicom.enabled else None,
        dicomweb=settings.stow_url,
        http=settings.http.url,
        hl7=f"{hl7.listen_host}:{hl7.port}" if hl7.enabled else None,
        ports=read_daemon_state(site).ports,
        awaiting_restart=settings_awaiting_restart(site),
        images=ImageCounts(
            received=pending + sum(stored.values()),
            pending=pending,
            usable=stored.get(None, 0),
            set_aside={reason: count for reason, count in stored.items() if reason},
        ),
        admitted_by={
            reason: name for reason, name in OVERRIDING_SETTINGS.items() if reason in stored
        },
        failed_syntaxes=site.shared_state.get(FAILED_SYNTAXES) or [],
        disk=_disk_status(site),
        results=_delivery_status(site),
        backfill=backfill_progress(site),
        studies=StudyCounts(site.studies.count(), labelled, site.queue.count(JobKind.ASSESS)),
        patients=patients,
        model=serving,
        model_objection=serving_objection(site),
        model_warnings=report.warnings(site.settings.validation) if report else [],
        backend=loaded[serving].backend if serving in loaded else None,
        shadow=site.models.shadow.model_id(),
        alerts=[str(each) for each in problems],
        problems=problems,
        devices=load_device_drift(site.shared_state),
        patients_needed=(needed := count_patients_needed(site)),
        patients_needed_in_words=describe_patients_needed(site, needed),
        proposal=str(proposal) if proposal else None,
        failing_jobs=site.queue.count_failing(),
        federation=read_federation_status(site),
        sent={kind: SentTotals(*totals) for kind, totals in site.audit.totals(SENT_EVENT).items()},
        sent_masked={
            kind: count
            for (kind,), (count, _) in site.audit.groups(SENT_EVENT, ["kind"], masked=True).items()
        },
    )


def read_federation_status(
    site: Site, jobs: list[JobApproval] | None = None
) -> FederationStatus | None:
    """A caller that has listed the ``jobs`` already passes them."""
    membership = site.membership()
    if membership is None:
        return None
    running = lock.is_held(site.lock)
    if policy_acceptance_problem(site):
        connection = "waiting for the policy to be accepted"
    elif not running:
        connection = "stopped"
    else:
        reported = site.shared_state.get(CONNECTION_STATE)
        connection = connection_blocker(site) or reported or "connecting"
    return FederationStatus(
        coordinator=membership.address,
        site=membership.site,
        connection=connection,
        alone=site.shared_state.get(LOCAL_BASELINE),
        task=site.shared_state.get(CURRENT_TASK) if running else None,
        jobs_waiting=sum(each.state == "waiting" for each in jobs or list_job_approvals(site)),
        clock_skew_seconds=site.shared_state.get(CLOCK_SKEW),
    )


def _disk_status(site: Site) -> DiskStatus:
    free = usable_disk_bytes(site)
    daily = round(site.disk_growth.bytes_per_day())
    if not free:
        return DiskStatus(free, daily, days_until_full=0)
    return DiskStatus(free, daily, days_until_full=free // daily if daily else None)


def _delivery_status(site: Site) -> DeliveryStatus:
    counts = site.outbox.count()
    return DeliveryStatus(
        pacs=site.settings.results.pacs or None,
        ris=site.settings.results.ris or None,
        sent=counts[DeliveryState.SENT],
        waiting=counts[DeliveryState.WAITING] + counts[DeliveryState.SENDING],
        held=counts[DeliveryState.HELD],
        failure=site.outbox.last_failure(),
        studies=site.outbox.count_studies(),
    )


@dataclass(frozen=True)
class CoordinatorStatus:
    address: str
    verdict: Verdict
    running: bool
    sites: int
    online: list[str]
    jobs: dict[str, int]
    ports: tuple[PortState, ...]
    awaiting_restart: list[str]
    alerts: list[str]
    problems: list[Alert]


def read_coordinator_status(
    coordinator: "CoordinatorHome", fleet: "list[FleetSite] | None" = None
) -> CoordinatorStatus:
    """A caller that has read the ``fleet`` already passes it."""
    problems = coordinator_alerts(coordinator, fleet)
    running, sites = coordinator.is_running(), len(coordinator.sites.active())
    return CoordinatorStatus(
        address=settings_in_use(coordinator).address,
        verdict=coordinator_verdict(problems, is_running=running, has_sites=bool(sites)),
        running=running,
        sites=sites,
        online=coordinator.online(),
        jobs=dict(Counter(each.state for each in coordinator.jobs.all())),
        ports=read_daemon_state(coordinator).ports,
        awaiting_restart=settings_awaiting_restart(coordinator),
        alerts=[str(each) for each in problems],
        problems=problems,
    )
