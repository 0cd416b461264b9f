"""The parts of a site that erasure, opt-out and retention use."""

from pathlib import Path
from typing import Protocol

from agent.home.settings.schema import SiteSettings
from enrollment.membership import Membership
from inference.registry import ModelRegistry
from store.audit import AuditLog
from store.database import Database
from store.queue import JobQueue
from store.site.features import FeatureStore
from store.site.images import ImageStore
from store.site.outbox import Outbox
from store.site.patients import PatientIndex
from store.site.removal import DataEraser
from store.site.restored_studies import RestoredStudies
from store.site.shared_state import SharedState
from store.site.spool import Spool
from store.site.studies import StudyStore
from store.site.withdrawals import WithdrawalStore


class PrivacyStores(Protocol):
    """A `Site` is one. A function that uses at most three of these takes just those."""

    db: Database
    audit: AuditLog
    queue: JobQueue
    shared_state: SharedState
    patients: PatientIndex
    withdrawals: WithdrawalStore
    eraser: DataEraser
    spool: Spool
    images: ImageStore
    features: FeatureStore
    studies: StudyStore
    restored_studies: RestoredStudies
    outbox: Outbox
    models: ModelRegistry
    jobs_folder: Path
    uploads_folder: Path

    @property
    def settings(self) -> SiteSettings: ...

    def membership(self) -> Membership | None: ...
