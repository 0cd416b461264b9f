"""How a site stands. It reads the home, so it works whether or not the daemon runs."""

from dataclasses import dataclass
from typing import Any

from agent.home.site import Site
from agent.workflows.kinds import ALONE, ASSESS, CONNECTION
from birads.split import Split
from federation.gate import SENT
from store import lock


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
    site: str
    running: bool
    dicom: str
    http: str
    images: ImageCounts
    studies: StudyCounts
    patients: dict[Split, int]
    model: str | None
    failing_jobs: int
    federation: Federation | None
    sent: dict[str, Sent]


def status_of(site: Site) -> Status:
    running, dicom = lock.is_held(site.lock), site.settings.dicom
    pending, stored = site.spool.count(), site.images.count_by_reason()
    labelled, patients = site.cohorts.count()
    federation = None
    if membership := site.membership():
        connection = (site.facts.get(CONNECTION) or "connecting") if running else "stopped"
        federation = Federation(
            membership.address, membership.site, connection, site.facts.get(ALONE)
        )
    return Status(
        site=site.settings.site,
        running=running,
        dicom=f"{dicom.ae_title}@{dicom.listen_host}:{dicom.port}",
        http=site.settings.http.url,
        images=ImageCounts(
            received=pending + sum(stored.values()),
            pending=pending,
            usable=stored.get(None, 0),
            set_aside={reason: count for reason, count in stored.items() if reason},
        ),
        studies=StudyCounts(site.studies.count(), labelled, site.queue.count(ASSESS)),
        patients=patients,
        model=site.models.serving_id(),
        failing_jobs=site.queue.count_failing(),
        federation=federation,
        sent={kind: Sent(*totals) for kind, totals in site.audit.totals(SENT).items()},
    )
