"""Open a site's home: its settings, database and stores."""

import secrets
from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import enrollment.schema
import store.schema
import store.site.schema
from agent.home import layout
from agent.home.settings.file import EffectiveSettings, SettingsFile
from agent.home.settings.schema import SiteSettings
from birads.split import keyed_fraction
from enrollment.membership import Membership
from enrollment.tokens import TokenStore
from enrollment.users import UserStore
from inference.backend_selection import BackendSelectionStore
from inference.registry import ModelRegistry
from store import files
from store.audit import AuditLog, BufferedAuditLog
from store.queue import JobQueue
from store.site.accessions import AccessionStore
from store.site.approvals import ApprovalStore
from store.site.backfills import BackfillStore
from store.site.catalogue import ImageCatalogue
from store.site.change_log import ChangeLog
from store.site.cohorts import CohortSelector, FrozenCohorts
from store.site.disclosures import DisclosedCohorts
from store.site.disk_growth import DiskGrowth
from store.site.drift_observations import ObservationStore
from store.site.features import FeatureStore
from store.site.identities import IdentityStore
from store.site.images import ImageStore
from store.site.label_matches import LabelMatchStore
from store.site.labels import LabelStore
from store.site.listed_priors import ListedPriorStore
from store.site.message_counts import MessageCounts
from store.site.outbox import Outbox
from store.site.patients import PatientIndex, PatientKeys
from store.site.pictures import PictureStore
from store.site.placeholders import separate_placeholder_patients
from store.site.removal import DataEraser
from store.site.restored_studies import RestoredStudies
from store.site.shared_state import SharedState
from store.site.spool import Spool
from store.site.studies import StudyStore
from store.site.study_listing import StudyListing
from store.site.unparsed_sentences import UnparsedSentenceStore
from store.site.withdrawals import LEDGER, WithdrawalStore
from store.site.worklist import WorklistIndex

if TYPE_CHECKING:
    from inference.model_cache import ModelCache

_SCHEMAS = (store.schema.migrations, store.site.schema.migrations, enrollment.schema.migrations)


def site_settings_file(home: Path) -> SettingsFile[SiteSettings]:
    layout.require_home(home / layout.SITE_SETTINGS, "densa init --site NAME")
    return SettingsFile(home / layout.SITE_SETTINGS, SiteSettings)


class Site:
    """Safe to share between threads, and to open in several processes."""

    def __init__(self, home: Path, settings_file: SettingsFile[SiteSettings] | None = None) -> None:
        self.settings_file = settings_file or site_settings_file(home)
        self._settings = EffectiveSettings(self.settings_file)
        self.home = home.absolute()
        self.keys = self.home / layout.KEYS
        self.lock = self.home / layout.LOCK
        self.scratch = self.home / "scratch"
        self.uploads_folder = self.home / layout.UPLOADS
        self.db = layout.open_database(self.home, _SCHEMAS)
        self.scratch.mkdir(mode=0o700, exist_ok=True)
        self.buffered_audit = BufferedAuditLog(self.db)
        self.audit = AuditLog(self.db)
        self.queue = JobQueue(self.db)
        self.spool = Spool(self.db, self.queue, self.home / "spool")
        self.features = FeatureStore(self.db, self.home / layout.FEATURES)
        self.pictures = PictureStore(self.db, self.home / "pictures", self.scratch, self.features)
        patient_keys = PatientKeys(
            (self.keys / "pseudonym.key").read_bytes(), (self.keys / "split.key").read_bytes()
        )
        separate_placeholder_patients(self.db, patient_keys)
        self.patients = PatientIndex(self.db, patient_keys)
        self.withdrawals = WithdrawalStore(self.db, patient_keys, self.home / LEDGER)
        self.eraser = DataEraser(self.db, self.pictures)
        self.disclosures = DisclosedCohorts(self.db, patient_keys.pseudonym)
        self.drift_observations = ObservationStore(self.db)
        self.worklist = WorklistIndex(self.db)
        self.approvals = ApprovalStore(self.db)
        self.keyed_fraction = partial(keyed_fraction, patient_keys.split)
        self.images = ImageStore(self.db, self.pictures, patient_keys)
        self.studies = StudyStore(self.db)
        self.study_listing = StudyListing(self.db)
        self.change_log = ChangeLog(self.db)
        self.accessions = AccessionStore(self.db)
        self.restored_studies = RestoredStudies(self.db)
        self.catalogue = ImageCatalogue(self.db, self.patients)
        self.disk_growth = DiskGrowth(self.db)
        self.identities = IdentityStore(self.db)
        self.outbox = Outbox(self.db)
        self.listed_priors = ListedPriorStore(self.db)
        self.backfills = BackfillStore(self.db)
        self.labels = LabelStore(self.db, self.withdrawals, self.home / "import.lock")
        self.label_matches = LabelMatchStore(self.db)
        self.message_counts = MessageCounts(self.db)
        self.unparsed_sentences = UnparsedSentenceStore(self.db, patient_keys.pseudonym)
        self.cohorts = CohortSelector(
            self.db,
            self.patients,
            self.withdrawals,
            lambda split: self.settings.labels.allows_influenced_labels(split),
        )
        self.frozen_cohorts = FrozenCohorts(self.db, self.cohorts)
        self.shared_state = SharedState(self.db)
        self.tokens = TokenStore(self.db)
        self.users = UserStore(self.db)
        self.jobs_folder = self.home / "jobs"
        self.models = ModelRegistry(self.db, self.home / "models")
        self.backend_selections = BackendSelectionStore(
            self.db, self.home / "cache", self.settings.inference.device
        )
        self.result_count = 0
        """Counts the results that this process has stored. Long polling watches it."""

    @classmethod
    def create(cls, home: Path, values: Mapping[str, Any], split_key: str | None = None) -> "Site":
        with layout.creating_home(SettingsFile(home / layout.SITE_SETTINGS, SiteSettings), values):
            for name, key in (("pseudonym.key", None), ("split.key", split_key)):
                files.write(home / layout.KEYS / name, (key or secrets.token_hex(32)).encode())
        return cls(home)

    @property
    def settings(self) -> SiteSettings:
        """The file's current values. Restart-only settings keep those from when it was opened."""
        return self._settings.get()

    def membership(self) -> Membership | None:
        return Membership.load(self.keys)

    @cached_property
    def model_cache(self) -> "ModelCache":
        from inference.model_cache import ModelCache  # commands that only report never load a model

        return ModelCache(self.models, self.backend_selections, self.settings.inference.backend)
