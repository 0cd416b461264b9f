"""Open a coordinator's home: its settings, database and stores."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import coordinator.schema
import enrollment.schema
import store.schema
from agent.home import layout
from agent.home.settings.file import EffectiveSettings, SettingsFile
from agent.home.settings.schema import CoordinatorSettings
from birads.errors import DensaError
from coordinator.fleet_view import FleetSite, read_fleet
from coordinator.job_history import has_disk_space_for_round
from coordinator.pretrained import PretrainedWeightsStore
from coordinator.retraining import Retraining
from coordinator.stores import CoordinatorStores
from enrollment.certificate_authority import CertificateAuthority
from enrollment.tokens import TokenStore
from enrollment.users import UserStore
from store.database import timestamp

_SCHEMAS = (store.schema.migrations, enrollment.schema.migrations, coordinator.schema.migrations)
_SEEN_WITHIN = timedelta(seconds=10)


class CoordinatorHome(CoordinatorStores):
    def __init__(
        self, home: Path, settings_file: SettingsFile[CoordinatorSettings] | None = None
    ) -> None:
        path = home / layout.COORDINATOR_SETTINGS
        layout.require_home(path, "densa coordinator init")
        self.settings_file = settings_file or SettingsFile(path, CoordinatorSettings)
        self._settings = EffectiveSettings(self.settings_file)
        self.home = home.absolute()
        super().__init__(
            layout.open_database(self.home, _SCHEMAS),
            keys=self.home / layout.KEYS,
            jobs_folder=self.home / "jobs",
            lock=self.home / layout.LOCK,
        )
        self.users = UserStore(self.db)
        self.tokens = TokenStore(self.db)
        self.pretrained = PretrainedWeightsStore(self.home / "pretrained")

    @property
    def settings(self) -> CoordinatorSettings:
        """The file's current values. Restart-only settings keep those from when it was opened."""
        return self._settings.get()

    @property
    def listen_address(self) -> tuple[str, int]:
        return self.settings.listen_address

    @property
    def retraining(self) -> Retraining:
        return Retraining(self, self.settings.retraining, self.home)

    def jobs_have_room(self) -> bool:
        return has_disk_space_for_round(self.home)

    def online(self) -> list[str]:
        """Return the names of the sites that are connected."""
        since = timestamp(datetime.now(UTC) - _SEEN_WITHIN)
        sites = self.sites.active() if self.is_running() else []
        return [site.name for site in sites if (site.seen_at or "") > since]

    def fleet(self) -> list[FleetSite]:
        return read_fleet(self, self.online())

    def has_console(self) -> bool:
        """Whether anyone can use its port: with an account, a trusted proxy or a token."""
        return bool(
            self.users.exist() or self.settings.console.trusted_proxies or self.tokens.all()
        )

    def require_running(self) -> None:
        if not self.is_running():
            raise DensaError(
                "The coordinator is not running.", "Start `densa coordinator serve`, and try again."
            )

    @classmethod
    def create(
        cls, home: Path, address: str, values: Mapping[str, Any] | None = None
    ) -> "CoordinatorHome":
        settings = SettingsFile(home / layout.COORDINATOR_SETTINGS, CoordinatorSettings)
        with layout.creating_home(settings, {"address": address, **(values or {})}):
            CertificateAuthority(home / layout.KEYS).create()
        return cls(home)
