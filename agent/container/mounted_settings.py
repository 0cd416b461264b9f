"""Make a home from a mounted settings file, and carry that file's later changes into it.

The home keeps a digest of each value that it took. A start applies only the keys whose digest has
changed, so what `densa config set` has written since stays.
"""

import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from agent.container import certificate
from agent.home import layout
from agent.home.settings.file import SettingsFile
from agent.home.settings.new_site import NEW_SITE_SETTINGS
from agent.home.settings.schema import CoordinatorSettings, SiteSettings
from agent.home.settings.takes_effect import HomeSettings
from agent.home.site import Site
from agent.terminal import say, warn
from birads.errors import DensaError, InputError, NotFoundError, RefusedError
from birads.frozen_model import FrozenModel
from store import files

TAKEN = "mounted-settings.json"

_KINDS: dict[str, type[HomeSettings]] = {
    layout.SITE_SETTINGS: SiteSettings,
    layout.COORDINATOR_SETTINGS: CoordinatorSettings,
}


class _TakenValues(FrozenModel):
    format: Literal[1] = 1
    digests: dict[str, str] = {}  # noqa: RUF012 - pydantic copies it


def apply_mounted_settings(
    folder: Path, home: Path, change: Callable[[Mapping[str, Any]], None]
) -> None:
    """Safe to repeat after a kill at any point. ``change`` saves changes to a home's settings."""
    name = _settings_name(folder, home)
    if name is None:
        return
    mounted, own = (SettingsFile(each / name, _KINDS[name]) for each in (folder, home))
    wanted = mounted.stated()
    wanted |= certificate.settings_for(wanted)
    digests = {key: _digest(value) for key, value in wanted.items()}
    taken = _read_taken(home / TAKEN)
    defaults = NEW_SITE_SETTINGS if name == layout.SITE_SETTINGS else {}
    changes = {key: defaults.get(key) for key in taken if key not in wanted}
    changes |= {key: value for key, value in wanted.items() if taken.get(key) != digests[key]}
    try:
        if changes or not own.path.exists():
            own.changed(changes if own.path.exists() else wanted)
    except InputError as error:
        problem = f"{mounted.path} is refused, and nothing has changed. {error.problem}"
        raise InputError(problem, error.remedy) from None

    if not own.path.exists():
        _create_home(own.path, defaults | wanted)
        say(f"Made a new home in {home} from {mounted.path}.")
    stated = own.stated()
    if "site" in wanted and wanted["site"] != stated.get("site"):
        # Another site's file would send this site's results to that site's PACS.
        raise RefusedError(
            f"{mounted.path} is for the site {wanted['site']}, but the volume holds "
            f"{stated.get('site')}, and is untouched.",
            "Check both mounts. To rename a site, also run `densa config set site NAME`.",
        )
    if changes := {key: value for key, value in changes.items() if stated.get(key) != value}:
        change(changes)
    if digests != taken:
        files.write(home / TAKEN, _TakenValues(digests=digests).model_dump_json().encode())
    stated = own.stated()
    if kept := [key for key, value in wanted.items() if stated.get(key) != value]:
        warn(f"These were changed after {mounted.path}, and stay so: {', '.join(kept)}.")


def _settings_name(folder: Path, home: Path) -> str | None:
    """The mounted file's name, which says the role. An existing home needs no mounted file."""
    mounted, own = ([n for n in _KINDS if (each / n).exists()] for each in (folder, home))
    if not mounted and not own:
        raise NotFoundError(
            f"The volume has no home, and {folder} has no settings for a new one.",
            f"Check the volume. For a new site, mount {folder / layout.SITE_SETTINGS}, and for a "
            f"new coordinator {folder / layout.COORDINATOR_SETTINGS}.",
        )
    if len(mounted) > 1:
        raise InputError(
            f"{folder} has the settings of both a site and a coordinator.",
            "Run one container for each, and mount one file in each.",
        )
    if mounted and own and mounted != own:
        raise RefusedError(
            f"{folder} has {mounted[0]}, but the home has {own[0]}, and is untouched.",
            "A site and a coordinator each need a volume of their own.",
        )
    return mounted[0] if mounted else None


def _create_home(settings: Path, values: Mapping[str, Any]) -> None:
    if settings.name == layout.SITE_SETTINGS:
        Site.create(settings.parent, values).db.close()
    else:
        from agent.home.coordinator import CoordinatorHome

        CoordinatorHome.create(settings.parent, values["address"], values).db.close()


def _read_taken(path: Path) -> dict[str, str]:
    try:
        return _TakenValues.model_validate_json(path.read_bytes()).digests
    except FileNotFoundError:
        return {}
    except ValidationError:
        raise DensaError(
            f"{path} is damaged or was written by a newer Densa, and is untouched.",
            "Upgrade Densa, or delete that file to apply every mounted setting again.",
        ) from None


def _digest(value: object) -> str:
    """Not the value itself, which may be a password."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()
