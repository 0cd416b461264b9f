"""Restore a home from a backup. Nothing in the home changes until the whole backup is verified.

One rename then commits the restore. If it is killed after that, the next one finishes it.
"""

import dataclasses
import hashlib
import heapq
import logging
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from agent.backup import later_revocations
from agent.backup.create import RESTORE_LOCK, RESTORE_STAGING_DIR, backup_lock
from agent.backup.later_state import (
    keep_later_keys,
    keep_later_roster,
    later_settings,
    reverted_settings,
)
from agent.backup.restore_summary import RestoreSummary
from agent.backup.unpack import LATER_STATE_DIR, UnpackedBackup, unpack
from agent.delivery.restored_deliveries import hold_restored_deliveries
from agent.home import layout
from agent.home.settings.schema import SiteSettings
from agent.home.site import Site
from agent.home.site_or_coordinator import open_site_or_coordinator
from agent.privacy.erasure import apply_pending_withdrawals, scrub_database
from birads.errors import DensaError, NotFoundError, RefusedError
from birads.frozen_model import FrozenModel
from coordinator.key_rotation import sign_bundles
from store import encrypted_archive, files, lock
from store.revocations import REVOCATIONS, Revocation, read_revocations
from store.site.pictures import picture_path
from store.site.withdrawals import LEDGER, Withdrawal, read_ledger, write_ledger

log = logging.getLogger(__name__)

_SETTINGS = (layout.SITE_SETTINGS, layout.COORDINATOR_SETTINGS)
_JOURNAL, _SET_ASIDE = ".journal.json", ".set-aside"
_IGNORED_ENTRIES = (
    RESTORE_STAGING_DIR,
    layout.RESTORING_FOLDER,
    _JOURNAL,
    _SET_ASIDE,
    "lost+found",
)


class _RestoreJournal(FrozenModel):
    """``request`` is a hash of the backup and the ledgers that were given."""

    format: Literal[1] = 1
    request: str
    restored: RestoreSummary


def verify_backup(backup: Path, passphrase: str, home: Path) -> RestoreSummary:
    """Test a backup in a temporary folder in the home. The daemon may keep running."""
    _create_home_folder(home)
    with _restore_lock(home), _unpacked(backup, passphrase, home, check_only=True) as (*_, summary):
        return summary


def restore_backup(
    backup: Path,
    passphrase: str,
    home: Path,
    *,
    replace: bool,
    ledgers: Sequence[Path],
    by: str,
    revocation_ledgers: Sequence[Path] = (),
) -> RestoreSummary:
    """Restore the backup, and repeat the withdrawals and revocations that were made since.

    Those come from the home, from a routine backup's destination and from the given ledgers.
    """
    for paths, name in ((ledgers, LEDGER), (revocation_ledgers, REVOCATIONS)):
        for path in paths:
            if not path.is_file():
                raise NotFoundError(f"There is no file {path}.", f"Name a copy of {name}.")
    withdrawals = [read_ledger(ledger) for ledger in ledgers]
    revocations = [read_revocations(ledger) for ledger in revocation_ledgers]
    given = [encrypted_archive.archive_id(backup)]
    given += (each.id for ledger in withdrawals for each in ledger)
    given += (each.id for ledger in revocations for each in ledger)
    request = hashlib.sha256(repr(given).encode()).hexdigest()
    _create_home_folder(home)
    if not (home / layout.RESTORING_FOLDER).exists():
        _require_replaceable(home, replace=replace)
    busy = RefusedError(f"Densa is running on {home}.", "Stop it, and try again.")
    with lock.exclusive(home / layout.LOCK, busy=busy), _restore_lock(home), backup_lock(home):
        if (home / layout.RESTORING_FOLDER).exists():
            earlier_request, restored = _swap_in_restored_home(home)
            if earlier_request == request:
                return restored
            log.warning("An earlier restore was interrupted, and is now finished.")
            _require_replaceable(home, replace=replace)
        with _unpacked(backup, passphrase, home, check_only=False) as (stage, unpacked, summary):
            restored = _bring_up_to_date(
                stage, home, unpacked, summary, withdrawals, revocations, by
            )
            shutil.rmtree(stage / LATER_STATE_DIR, ignore_errors=True)
            # No later erasure would reach these in the folder that is set aside.
            for folder in (layout.FEATURES, layout.UPLOADS):
                shutil.rmtree(home / folder, ignore_errors=True)
            _commit(home, stage, request, restored)
        _, restored = _swap_in_restored_home(home)
        return restored


def _create_home_folder(home: Path) -> None:
    layout.require_owner(home)
    home.mkdir(0o700, parents=True, exist_ok=True)


def _restore_lock(home: Path) -> AbstractContextManager[None]:
    busy = RefusedError("A restore into this home is running.", "Wait until it has ended.")
    return lock.exclusive(home / RESTORE_LOCK, busy=busy)


def _require_replaceable(home: Path, *, replace: bool) -> None:
    if _home_entries(home) and not replace:
        raise RefusedError(
            f"{home} is not empty, and is untouched.",
            "With --replace, its content is moved to a subfolder first.",
        )
    is_densa_home = any((home / name).exists() for name in (*_SETTINGS, layout.KEYS))
    if _home_entries(home) and not is_densa_home:
        raise RefusedError(
            f"{home} is not a Densa home directory, and is untouched.", "Check --home."
        )


def _bring_up_to_date(
    stage: Path,
    home: Path,
    unpacked: UnpackedBackup,
    summary: RestoreSummary,
    withdrawals: list[list[Withdrawal]],
    revocations: list[list[Revocation]],
    by: str,
) -> RestoreSummary:
    """Carry over to the staged home what must not be lost by going back in time."""
    old_home = home if layout.is_same_home(home, stage) else None
    later_homes = [each for each in (unpacked.newest, old_home) if each]
    sources = [each for each in (stage, unpacked.ledgers, *later_homes) if each]
    ledgers_of = {each: later_revocations.revocations_of(each) for each in sources}
    found = [ledger for ledgers in ledgers_of.values() for ledger in ledgers]
    of_old_home = ledgers_of[old_home] if old_home else []
    opened = open_site_or_coordinator(stage)
    with closing(opened.db):
        later = later_revocations.unknown_revocations(opened.audit, [*found, *revocations])
        outcomes = later_revocations.repeat_revocations(opened, later)
        keep_later_keys(later_homes, ledgers_of, stage, later)
        outcomes += keep_later_roster(later_homes, ledgers_of, stage, opened.audit, later)
        settings = later_settings(later_homes)
        if isinstance(opened, Site) and isinstance(settings, SiteSettings):
            is_tightened = opened.settings.policy.wider_than(settings.policy)
            if is_tightened and opened.approvals.acceptance():
                opened.approvals.withdraw(by)
                outcomes.append(later_revocations.POLICY_UNACCEPTED)
        if isinstance(opened, Site):
            outcomes += later_revocations.settle_privacy_ledger(
                opened.audit, opened.settings.policy, revocations, by, is_current=bool(of_old_home)
            )
        opened.audit.record("restored", by=by, made_at=summary.contents.made_at)
        summary = dataclasses.replace(
            summary,
            ledger_is_current=bool(old_home or withdrawals),
            revocations=tuple(outcomes),
            revocations_are_current=bool(of_old_home or revocations),
            reverted_settings=reverted_settings(opened.settings, settings),
        )
        if not isinstance(opened, Site):
            sign_bundles(opened)
            return summary
        known = (read_ledger(each / LEDGER) for each in sources)
        write_ledger(stage / LEDGER, heapq.merge(*known, *withdrawals, key=lambda each: each.at))
        return _finalise_site(opened, old_home, summary, later, by)


def _home_entries(home: Path) -> list[Path]:
    """List what a restore moves. Settings come first, so a half-moved home cannot be opened."""
    entries = (
        entry
        for entry in home.iterdir()
        if entry.name not in _IGNORED_ENTRIES
        and entry.suffix != ".lock"
        and not entry.name.startswith(layout.REPLACED_PREFIX)
    )
    return sorted(entries, key=lambda each: each.name not in _SETTINGS)


@contextmanager
def _unpacked(
    backup: Path, passphrase: str, home: Path, *, check_only: bool
) -> Iterator[tuple[Path, UnpackedBackup, RestoreSummary]]:
    stage = home / RESTORE_STAGING_DIR
    shutil.rmtree(stage, ignore_errors=True)
    stage.mkdir(0o700)
    try:
        unpacked = unpack(backup, passphrase, stage, home, check_only=check_only)
        opened = open_site_or_coordinator(stage)
        if damage := opened.db.damage():
            raise DensaError(f"The backup's database is damaged ({damage}).", "Use another backup.")
        summary = RestoreSummary(
            unpacked.manifest,
            opened.audit.first_broken_entry(),
            site=opened.settings.site if isinstance(opened, Site) else None,
            damaged=unpacked.damaged,
            ledgers_copied_at=unpacked.copied_at,
        )
        opened.db.close()
        yield stage, unpacked, summary
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _finalise_site(
    site: Site, old_home: Path | None, summary: RestoreSummary, later: list[Revocation], by: str
) -> RestoreSummary:
    deliveries = hold_restored_deliveries(site)  # before the home's newer spool is merged in
    for path in (old_home / "spool").glob("*") if old_home else ():
        with suppress(FileExistsError):
            os.link(path, site.spool.folder / path.name)
    rolled_back = later_revocations.rolled_back_models(later)
    site.models.repeat_rollbacks(rolled_back, by)
    erased = apply_pending_withdrawals(site)
    return dataclasses.replace(
        summary,
        deliveries=deliveries,
        rolled_back=rolled_back,
        erased=erased,
        unscrubbed=scrub_database(site.db, site.shared_state),
        missing_pictures=_link_pictures(site, old_home),
    )


def _link_pictures(site: Site, home: Path | None) -> int:
    """Link the images that the backup lacks from the old home, and count those still missing."""
    missing = 0
    for name in site.pictures.names():
        path = "pictures" / picture_path(name)
        if not (site.home / path).exists() and home and (home / path).exists():
            (site.home / path).parent.mkdir(0o700, exist_ok=True)
            os.link(home / path, site.home / path)
        missing += not (site.home / path).exists() and not site.pictures.is_intact(name)
    return missing


def _commit(home: Path, stage: Path, request: str, restored: RestoreSummary) -> None:
    if _home_entries(home):
        folder = Path(f"{layout.REPLACED_PREFIX}{datetime.now(UTC):%Y%m%dT%H%M%S%f}")
        restored = dataclasses.replace(restored, replaced=folder)
    journal = _RestoreJournal(request=request, restored=restored)
    files.write(stage / _JOURNAL, journal.model_dump_json().encode())
    os.sync()
    files.move(stage, home / layout.RESTORING_FOLDER)


def _swap_in_restored_home(home: Path) -> tuple[str, RestoreSummary]:
    """Carry out a committed restore from where it stopped. Return its request and summary."""
    committed = home / layout.RESTORING_FOLDER
    journal = _RestoreJournal.from_stored(
        (committed / _JOURNAL).read_bytes(), "The unfinished restore"
    )
    replaced = journal.restored.replaced and home / journal.restored.replaced
    if replaced and not (committed / _SET_ASIDE).exists():
        replaced.mkdir(0o700, exist_ok=True)
        for path in _home_entries(home):
            path.rename(replaced / path.name)
        for folder in (replaced, home):
            files.sync(folder)
        files.write(committed / _SET_ASIDE, b"")
    for path in reversed(_home_entries(committed)):
        path.rename(home / path.name)
    files.sync(home)
    leftovers = home / RESTORE_STAGING_DIR
    shutil.rmtree(leftovers, ignore_errors=True)
    files.move(committed, leftovers)
    shutil.rmtree(leftovers)
    return journal.request, dataclasses.replace(journal.restored, replaced=replaced)
