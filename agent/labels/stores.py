"""The parts of a site that labels and patient merges use."""

from pathlib import Path
from typing import Protocol

from agent.home.settings.file import SettingsFile
from agent.home.settings.schema import SiteSettings
from store.audit import AuditLog
from store.database import Database
from store.queue import JobQueue
from store.site.identities import IdentityStore
from store.site.images import ImageStore
from store.site.label_matches import LabelMatchStore
from store.site.labels import LabelStore
from store.site.message_counts import MessageCounts
from store.site.outbox import Outbox
from store.site.patients import PatientIndex
from store.site.removal import DataEraser
from store.site.shared_state import SharedState
from store.site.spool import Spool
from store.site.studies import StudyStore
from store.site.unparsed_sentences import UnparsedSentenceStore
from store.site.withdrawals import WithdrawalStore


class LabelStores(Protocol):
    """A `Site` is one."""

    db: Database
    audit: AuditLog
    queue: JobQueue
    shared_state: SharedState
    patients: PatientIndex
    identities: IdentityStore
    withdrawals: WithdrawalStore
    eraser: DataEraser
    spool: Spool
    images: ImageStore
    studies: StudyStore
    outbox: Outbox
    labels: LabelStore
    label_matches: LabelMatchStore
    message_counts: MessageCounts
    unparsed_sentences: UnparsedSentenceStore
    jobs_folder: Path
    scratch: Path
    uploads_folder: Path
    settings_file: SettingsFile[SiteSettings]

    @property
    def settings(self) -> SiteSettings: ...
