"""The files that every home has, and how a home is created and checked before use."""

import hashlib
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlite_utils import Migrations

from agent.home.settings.file import SettingsFile
from birads.errors import DensaError, NotFoundError, RefusedError
from store import files, lock
from store.audit import AuditLog
from store.database import RESTORE_REMEDY, Database
from store.revocations import REVOCATIONS

SITE_SETTINGS = "densa.toml"
COORDINATOR_SETTINGS = "coordinator.toml"
DATABASE = "densa.db"
KEYS = "keys"
FEATURES = "features"
UPLOADS = "scratch/uploads"
LOCK = "daemon.lock"
GAIN_REPORT = "gain.html"
AGREEMENT_REPORT = "agreement.html"
REPLACED_PREFIX = "replaced-"
"""The prefix of the folders into which a restore moves the home's previous content."""
RESTORING_FOLDER = ".restoring"
"""The verified content that a restore is moving in. While it exists, the home is incomplete."""

_DATABASE_MADE = ".database-made"
_IDENTIFYING_KEYS = ("pseudonym.key", "authority.crt")


@contextmanager
def creating_home(settings: SettingsFile[Any], values: Mapping[str, Any]) -> Iterator[None]:
    """Create a home. Settings are checked first and written last, so no partial home can open."""
    home = settings.path.parent
    require_no_pending_restore(home)
    for name in (SITE_SETTINGS, COORDINATOR_SETTINGS, DATABASE):
        if (home / name).exists():
            raise RefusedError(
                f"{home} is already a Densa home, and is untouched.",
                "Change its settings instead, or choose another --home.",
            )
    content = settings.changed(values)
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    (home / KEYS).mkdir(mode=0o700, exist_ok=True)
    yield
    files.write(settings.path, content)


def require_home(settings: Path, command: str) -> None:
    home = settings.parent
    require_owner(home)
    require_no_pending_restore(home)
    if not settings.exists():
        if (home / SITE_SETTINGS).exists():
            raise NotFoundError(
                f"{home} is a site's home, and this command is for a coordinator.",
                "Give the coordinator's home in --home, on its host.",
            )
        if (home / COORDINATOR_SETTINGS).exists():
            raise NotFoundError(
                f"{home} is a coordinator's home, and this command is for a site.",
                "Give a site's home in --home, or see `densa coordinator --help`.",
            )
        raise NotFoundError(
            f"{home} has no {settings.name}.", f"Check --home, or make a home with `{command}`."
        )


def require_no_pending_restore(home: Path) -> None:
    if (home / RESTORING_FOLDER).exists():
        raise RefusedError(
            f"A restore into {home} has not finished. Nothing is lost.",
            "Unless it still runs, run the same `densa restore` again. Delete nothing there.",
        )


def open_database(home: Path, schemas: Sequence[Migrations]) -> Database:
    """Open or create the database. A home that has lost its database must not get a new one."""
    path, marker = home / DATABASE, home / _DATABASE_MADE
    if marker.exists() and not (path.exists() and path.stat().st_size):
        raise DensaError(f"The database {path} is missing or empty.", RESTORE_REMEDY)
    db = Database(path, schemas, lambda: lock.is_held(home / LOCK))
    if not marker.exists():
        marker.touch(0o600)
    if not (home / REVOCATIONS).exists():  # an earlier release kept none
        with suppress(OSError, sqlite3.DatabaseError):  # a full or damaged home must still open
            AuditLog(db).export_revocations()
    return db


def home_id(home: Path) -> bytes:
    """Return a hash that is the same for a home and for all of its backups. It is no secret."""
    for name in _IDENTIFYING_KEYS:
        with suppress(FileNotFoundError):
            return hashlib.sha256(b"densa home " + (home / KEYS / name).read_bytes()).digest()
    raise NotFoundError(f"{home} has lost its keys.", RESTORE_REMEDY)


def is_same_home(one: Path, other: Path) -> bool:
    try:
        return home_id(one) == home_id(other)
    except NotFoundError:
        return False


def require_owner(home: Path) -> None:
    """Refuse other users, because the service could not read files that root created here."""
    if home.exists() and home.stat().st_uid != os.geteuid():
        raise RefusedError(
            f"{home} belongs to another user.", "Run the command as that user, with `sudo -u`."
        )
