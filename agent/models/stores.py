"""The parts of a site that validation, adaptation, promotion and model loading use."""

from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from agent.delivery.stores import ReassessmentStores
from agent.home.settings.file import SettingsFile
from agent.home.settings.schema import SiteSettings
from enrollment.membership import Membership
from inference.backend_selection import BackendSelectionStore
from store.audit import AuditLog
from store.site.cohorts import CohortSelector, FrozenCohorts
from store.site.images import ImageStore
from store.site.pictures import PictureStore
from store.site.shared_state import SharedState
from store.site.studies import StudyStore

if TYPE_CHECKING:
    from inference.model_cache import ModelCache


class ModelStores(ReassessmentStores, Protocol):
    """A `Site` is one."""

    audit: AuditLog
    shared_state: SharedState
    backend_selections: BackendSelectionStore
    cohorts: CohortSelector
    frozen_cohorts: FrozenCohorts
    images: ImageStore
    pictures: PictureStore
    studies: StudyStore
    home: Path
    scratch: Path

    @property
    def settings(self) -> SiteSettings: ...

    @property
    def settings_file(self) -> SettingsFile[SiteSettings]: ...

    @property
    def model_cache(self) -> "ModelCache": ...

    @property
    def lock(self) -> Path: ...

    def membership(self) -> Membership | None: ...
