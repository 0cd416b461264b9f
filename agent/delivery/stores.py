"""The parts of a site that delivery uses. A `Site` satisfies each of these."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from agent.home.daemon_state import HomeWithSettings
from agent.home.settings.file import SettingsFile
from agent.home.settings.schema import SiteSettings
from enrollment.users import UserStore
from inference.registry import ModelRegistry
from store.audit import AuditLog
from store.database import Database
from store.queue import JobQueue
from store.site.accessions import AccessionStore
from store.site.identities import IdentityStore
from store.site.images import ImageStore
from store.site.label_matches import LabelMatchStore
from store.site.listed_priors import ListedPriorStore
from store.site.outbox import Outbox
from store.site.patients import PatientIndex
from store.site.restored_studies import RestoredStudies
from store.site.shared_state import SharedState
from store.site.spool import Spool
from store.site.studies import StudyStore
from store.site.worklist import WorklistIndex


class DicomClientHome(HomeWithSettings[SiteSettings], Protocol):
    """What it takes to call a PACS: the settings, and the folder that their paths start from."""

    home: Path

    @property
    def settings_file(self) -> SettingsFile[SiteSettings]: ...


class ReassessmentStores(Protocol):
    """What it takes to have studies assessed again."""

    db: Database
    queue: JobQueue
    models: ModelRegistry
    outbox: Outbox


class DeliveryStores(DicomClientHome, ReassessmentStores, Protocol):
    audit: AuditLog
    shared_state: SharedState
    patients: PatientIndex
    identities: IdentityStore
    users: UserStore
    spool: Spool
    images: ImageStore
    studies: StudyStore
    accessions: AccessionStore
    restored_studies: RestoredStudies
    worklist: WorklistIndex
    label_matches: LabelMatchStore
    listed_priors: ListedPriorStore

    @property
    def keyed_fraction(self) -> Callable[[bytes], float]: ...
