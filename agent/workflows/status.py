"""How a site stands. It reads the home, so it works whether or not the daemon runs."""

import shutil
from dataclasses import dataclass
from typing import Any

from agent.home.site import Site
from agent.workflows.backfill.progress import Progress, progress_of
from agent.workflows.kinds import ALONE, ASSESS, CONNECTION, FAILED_SYNTAXES, LOADED
from birads.screening import ADMITTED_BY
from birads.split import TEST_SHARE, Split
from federation.gate import SENT
from store import lock
from store.site.outbox import State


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
class Disk:
    """``free_bytes`` is what is left above dicom.min_free_mb. Without traffic it never fills."""

    free_bytes: int
    bytes_per_day: int
    days_until_full: int | None


@dataclass(frozen=True)
class Deliveries:
    """The objects for PACS and messages for the RIS. ``failure`` says why some wait."""

    pacs: str | None
    ris: str | None
    sent: int
    waiting: int
    held: int
    failure: str | None


@dataclass(frozen=True)
class Sent:
    messages: int
    bytes: int


@dataclass(frozen=True)
class Federation:
    """``alone`` is how the last job's closed form did with this site's patients only."""

    coordinator: str
    site: str
    connection: str
    alone: dict[str, Any] | None


@dataclass(frozen=True)
class Status:
    """``admitted_by`` names the setting that decides about a reason in ``images.set_aside``.

    ``patients_needed`` is about how many more labelled patients it takes to validate a model.
    """

    site: str
    running: bool
    dicom: str
    http: str
    hl7: str | None
    images: ImageCounts
    admitted_by: dict[str, str]
    failed_syntaxes: list[str]
    disk: Disk
    results: Deliveries
    backfill: Progress | None
    studies: StudyCounts
    patients: dict[Split, int]
    model: str | None
    model_objection: str | None
    backend: str | None
    shadow: str | None
    alerts: list[str]
    patients_needed: int
    failing_jobs: int
    federation: Federation | None
    sent: dict[str, Sent]


def status_of(site: Site) -> Status:
    running, dicom = lock.is_held(site.lock), site.settings.dicom
    pending, stored = site.spool.count(), site.catalogue.count_by_reason()
    labelled, patients = site.cohorts.count()
    serving, federation = site.models.serving_id(), None
    if membership := site.membership():
        connection = (site.facts.get(CONNECTION) or "connecting") if running else "stopped"
        federation = Federation(
            membership.address, membership.site, connection, site.facts.get(ALONE)
        )
    loaded = (site.facts.get(LOADED) if running else None) or {}
    lacking = max(site.settings.validation.min_patients - patients[Split.TEST], 0)
    return Status(
        site=site.settings.site,
        running=running,
        dicom=f"{dicom.ae_title}@{dicom.listen_host}:{dicom.port}",
        http=site.settings.http.url,
        hl7=f"{hl7.listen_host}:{hl7.port}" if (hl7 := site.settings.hl7).enabled else None,
        images=ImageCounts(
            received=pending + sum(stored.values()),
            pending=pending,
            usable=stored.get(None, 0),
            set_aside={reason: count for reason, count in stored.items() if reason},
        ),
        admitted_by={reason: name for reason, name in ADMITTED_BY.items() if reason in stored},
        failed_syntaxes=site.facts.get(FAILED_SYNTAXES) or [],
        disk=_disk(site),
        results=_deliveries(site),
        backfill=progress_of(site),
        studies=StudyCounts(site.studies.count(), labelled, site.queue.count(ASSESS)),
        patients=patients,
        model=serving,
        model_objection=_objection(site, serving) if serving else None,
        backend=loaded.get(serving, {}).get("backend"),
        shadow=site.models.shadow.model_id(),
        alerts=[*(each for state in loaded.values() for each in state["alerts"]), *_ungated(site)],
        patients_needed=round(lacking / TEST_SHARE),
        failing_jobs=site.queue.count_failing(),
        federation=federation,
        sent={kind: Sent(*totals) for kind, totals in site.audit.totals(SENT).items()},
    )


def _objection(site: Site, serving: str) -> str | None:
    """Why the model that serves does not pass, if it was promoted by force."""
    report = site.models.get(serving).validation
    return report.objection(site.settings.validation) if report else "it was not validated"


def _ungated(site: Site) -> list[str]:
    """A backend that was chosen by name serves even if it has not passed the gate."""
    serving, named = site.models.serving_id(), site.settings.inference.backend
    return [
        f"inference.backend is {named}, although {trial.objection}. Choose auto."
        for trial in (site.tuning.trials(serving) if serving and named != "auto" else [])
        if trial.backend == named and trial.objection and not trial.fault
    ]


def _disk(site: Site) -> Disk:
    free = max(shutil.disk_usage(site.home).free - (site.settings.dicom.min_free_mb << 20), 0)
    daily = round(site.growth.bytes_per_day())
    return Disk(free, daily, free // daily if daily else None if free else 0)


def _deliveries(site: Site) -> Deliveries:
    counts = site.outbox.count()
    return Deliveries(
        pacs=site.settings.results.pacs or None,
        ris=site.settings.results.ris or None,
        sent=counts[State.SENT],
        waiting=counts[State.WAITING] + counts[State.SENDING],
        held=counts[State.HELD],
        failure=site.outbox.last_failure(),
    )
