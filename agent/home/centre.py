"""A coordinator's home, opened."""

from pathlib import Path

import coordinator.schema
import enrollment.schema
import store.schema
from agent.home import layout
from agent.home.settings import CoordinatorSettings
from agent.home.settings_file import SettingsFile
from birads.errors import DensaError
from coordinator.challenges import Challenges
from coordinator.history import JobFolder
from coordinator.inquiries import Inquiries
from coordinator.jobs import Jobs
from coordinator.pretrained import Pretrained
from enrollment.authority import Authority
from enrollment.registry import SiteRegistry
from store.database import Database
from store.lock import is_held

_SCHEMAS = (store.schema.migrations, enrollment.schema.migrations, coordinator.schema.migrations)


class Centre:
    def __init__(self, home: Path) -> None:
        path = home / layout.COORDINATOR_SETTINGS
        layout.require(path, "densa coordinator init")
        self.settings = SettingsFile(path, CoordinatorSettings).load()
        self.home = home.absolute()
        self.lock = self.home / layout.LOCK
        self.jobs_folder = self.home / "jobs"
        db = Database(self.home / layout.DATABASE, _SCHEMAS)
        self.authority = Authority(self.home / layout.KEYS)
        self.sites = SiteRegistry(db)
        self.jobs = Jobs(db)
        self.challenges = Challenges(db, self.jobs)
        self.inquiries = Inquiries(db)
        self.pretrained = Pretrained(self.home / "pretrained")

    def job_folder(self, job_id: str) -> JobFolder:
        return JobFolder(self.jobs_folder / job_id)

    def is_running(self) -> bool:
        return is_held(self.lock)

    def require_running(self) -> None:
        if not self.is_running():
            raise DensaError(
                "The coordinator is not running.", "Start `densa coordinator serve`, and try again."
            )

    @classmethod
    def create(cls, home: Path, address: str) -> "Centre":
        settings = SettingsFile(home / layout.COORDINATOR_SETTINGS, CoordinatorSettings)
        with layout.creating(settings, {"address": address}):
            Authority(home / layout.KEYS).create()
        return cls(home)
