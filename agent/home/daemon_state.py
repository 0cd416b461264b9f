"""The state that only the running daemon knows, such as its faults and its ports.

The daemon writes it into its lock file, because the database may be what has failed.
"""

import time
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol, TypeVar, overload

from pydantic import ValidationError

from agent.home.settings.file import SettingsFile
from agent.home.settings.schema import CoordinatorSettings, SiteSettings
from agent.home.settings.takes_effect import HomeSettings
from birads.frozen_model import FrozenModel
from enrollment.refused_connections import PortRejection
from store import lock

Settings = TypeVar("Settings", bound=HomeSettings, covariant=True)

_READ_ATTEMPTS = 3
_STATE_UNWRITABLE = "The daemon cannot write even a small file in its home, so nothing is stored."


class HomeWithSettings(Protocol[Settings]):
    @property
    def lock(self) -> Path: ...
    @property
    def settings(self) -> Settings: ...
    @property
    def settings_file(self) -> SettingsFile[Any]: ...


class PortState(FrozenModel):
    """``refused`` counts connections since the daemon started. ``refusals`` has the latest."""

    name: str
    connections: int
    is_full: bool
    refused: int
    refusals: tuple[PortRejection, ...]


class DaemonState(FrozenModel):
    """``settings`` has the restart-only settings in use, named as in ``dicom.port``.

    While the settings file is invalid, ``earlier_settings`` is the content that still applies.
    """

    settings: dict[str, Any] = {}  # noqa: RUF012 - pydantic copies it
    earlier_settings: str | None = None
    dicom_certificate_ends: datetime | None = None
    max_open_files: int | None = None
    max_file_bytes: int | None = None
    fault: str | None = None
    storing_fault: str | None = None
    ports: tuple[PortState, ...] = ()


def read_daemon_state(home: HomeWithSettings[HomeSettings]) -> DaemonState:
    """Return an empty state while no daemon is running."""
    return read_state_in_lock(home.lock)


def read_state_in_lock(path: Path) -> DaemonState:
    for _ in range(_READ_ATTEMPTS):
        if (content := lock.read_state(path)) is None:
            return DaemonState()
        if not content.startswith("{"):  # an earlier release's coordinator writes only its fault
            return DaemonState(fault=content)
        try:
            return DaemonState.model_validate_json(content, extra="ignore")
        except ValidationError:
            time.sleep(0.01)  # the daemon may be writing it right now
    return DaemonState(storing_fault=_STATE_UNWRITABLE)


def startup_settings(settings: HomeSettings) -> dict[str, Any]:
    """The values of the restart-only settings as JSON, by name."""
    tables, values = settings.model_dump(mode="json"), {}
    for name in settings.restart_only():
        table, _, key = name.partition(".")
        values[name] = tables[table][key] if key else tables[table]
    return values


def settings_awaiting_restart(home: HomeWithSettings[HomeSettings]) -> list[str]:
    """Name the restart-only settings that differ between the file and the running daemon."""
    used = read_daemon_state(home).settings
    in_file = startup_settings(home.settings_file.current())
    return [name for name, value in in_file.items() if used.get(name, value) != value]


@overload
def settings_in_use(home: HomeWithSettings[SiteSettings]) -> SiteSettings: ...
@overload
def settings_in_use(home: HomeWithSettings[CoordinatorSettings]) -> CoordinatorSettings: ...
def settings_in_use(home: HomeWithSettings[HomeSettings]) -> HomeSettings:
    """Return the settings as the running daemon uses them, or else ``home.settings``."""
    settings, used = home.settings, read_daemon_state(home).settings
    opened = startup_settings(settings) if used else {}
    changes = {name: used[name] for name, value in opened.items() if used.get(name, value) != value}
    if not changes:
        return settings
    values = settings.model_dump(mode="json")
    for name, value in changes.items():
        section, _, key = name.rpartition(".")
        (values[section] if section else values)[key] = value
    if values.get("hl7", {}).get("enabled") and not values["labels"]["language"]:
        values["labels"]["language"] = "en"  # required with hl7.enabled, but no longer in the file
    return type(settings).model_validate(values)
