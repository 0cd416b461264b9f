"""Open a home that may be a site's or a coordinator's."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from agent.home import layout
from agent.home.daemon_state import read_state_in_lock
from agent.home.settings.file import SettingsFile
from agent.home.settings.schema import CoordinatorSettings
from agent.home.site import Site, site_settings_file

if TYPE_CHECKING:
    from agent.home.coordinator import CoordinatorHome


def is_coordinator(home: Path) -> bool:
    layout.require_owner(home)
    layout.require_no_pending_restore(home)
    return (home / layout.COORDINATOR_SETTINGS).exists()


def open_site_or_coordinator(
    home: Path, settings_file: SettingsFile[Any] | None = None
) -> "Site | CoordinatorHome":
    if is_coordinator(home):
        from agent.home.coordinator import CoordinatorHome

        return CoordinatorHome(home, settings_file)
    return Site(home, settings_file)


def open_like_daemon(home: Path) -> "Site | CoordinatorHome":
    """Open a home even if its settings file is invalid, with the settings of its running daemon."""
    file = home_settings_file(home)
    if earlier := read_state_in_lock(home / layout.LOCK).earlier_settings:
        file.fall_back_on(earlier)
    return open_site_or_coordinator(home, file)


def home_settings_file(home: Path) -> SettingsFile[Any]:
    if is_coordinator(home):
        return SettingsFile(home / layout.COORDINATOR_SETTINGS, CoordinatorSettings)
    return site_settings_file(home)
