"""Make a home from a backup. Nothing in the home changes until all of the backup is verified."""

import heapq
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from tarfile import TarFile

from agent.home import layout
from agent.home.either import open_either
from agent.home.site import Site
from agent.workflows.backup import CONTENTS, RESTORE_LOCK, RESTORE_STAGE, Contents
from agent.workflows.erasure import enforce, scrub
from agent.workflows.rotation import sign_bundles
from birads.errors import DensaError, InputError, NotFoundError, RefusedError
from enrollment.keys import load_key
from enrollment.membership import Membership
from store import archive, lock
from store.site.pictures import place_of
from store.site.withdrawals import LEDGER, Wish, read_ledger, write_ledger

_SETTINGS = (layout.SITE_SETTINGS, layout.COORDINATOR_SETTINGS)
_NO_BACKUP = InputError("The file holds no backup that this release knows.", "Upgrade Densa.")


@dataclass(frozen=True)
class Restored:
    """``replaced`` has what the home held before. ``erased`` counts the IDs erased once more.
    With ``ledger_is_current``, the withdrawals since the backup were at hand.
    ``unscrubbed`` says why the database may still hold a trace of an erased patient."""

    contents: Contents
    audit_break: int | None
    replaced: Path | None = None
    erased: int = 0
    missing_pictures: int = 0
    ledger_is_current: bool = False
    unscrubbed: str | None = None

    def notes(self) -> Iterator[str]:
        """What is left to do."""
        if self.contents.kind == "site":
            yield "Send or fetch the studies and labels that have come since then."
            if self.erased:
                yield f"{self.erased} patient IDs were erased again."
            if self.unscrubbed:
                yield f"{self.unscrubbed} Make room. The daemon then finishes it."
            if not self.ledger_is_current:
                yield (
                    "Erasures and opt-outs since then are unknown here. Repeat them, or restore "
                    f"again with --withdrawals and a newer {LEDGER}."
                )
            if self.missing_pictures:
                yield f"{self.missing_pictures} pictures are missing. See `densa doctor`."
        yield "Repeat any revocation, and any change of a setting or account, since then."
        if self.replaced:
            yield f"What the home held is in {self.replaced}. Delete that once all is well."


def verify(backup: Path, passphrase: str, home: Path) -> Restored:
    """All but the pictures is unpacked for a moment, in the home. The daemon may run."""
    with _unpacked(backup, passphrase, home, with_pictures=False) as (_, found):
        return found


def restore(
    backup: Path, passphrase: str, home: Path, replace: bool, ledgers: Sequence[Path], by: str
) -> Restored:
    for ledger in (each for each in ledgers if not each.is_file()):
        raise NotFoundError(f"There is no file {ledger}.", f"Name a copy of {LEDGER}.")
    wishes = [read_ledger(ledger) for ledger in ledgers]
    _prepare(home)
    if _content(home) and not replace:
        raise RefusedError(
            f"{home} is not empty, and is untouched.",
            "With --replace, what it holds is set aside in a folder there.",
        )
    if _content(home) and not any((home / name).exists() for name in (*_SETTINGS, layout.KEYS)):
        raise RefusedError(f"{home} is no Densa home, and is untouched.", "Check --home.")
    busy = RefusedError(f"Densa is running on {home}.", "Stop it, and try again.")
    with (
        lock.exclusive(home / layout.LOCK, busy=busy),
        _unpacked(backup, passphrase, home, with_pictures=True) as (stage, found),
    ):
        is_same = _is_same_home(home, stage)
        if is_same and found.contents.kind == "coordinator":
            _keep_rotations(home, stage)
        if found.contents.kind == "site":
            _keep_what_is_newer(home if is_same else None, stage, wishes)
        erased, missing, unscrubbed = _complete(stage, home if is_same else None, found, by)
        replaced = _swap(home, stage)
    is_current = is_same or bool(ledgers)
    return Restored(
        found.contents, found.audit_break, replaced, erased, missing, is_current, unscrubbed
    )


def _prepare(home: Path) -> None:
    layout.require_owner(home)
    home.mkdir(0o700, parents=True, exist_ok=True)


def _content(home: Path) -> list[Path]:
    """Settings first, so that a home that is half taken apart is no home."""
    found = (each for each in home.iterdir() if not each.name.startswith(layout.REPLACED))
    own = (e for e in found if e.name not in (RESTORE_STAGE, "lost+found") and e.suffix != ".lock")
    return sorted(own, key=lambda each: each.name not in _SETTINGS)


@contextmanager
def _unpacked(
    backup: Path, passphrase: str, home: Path, with_pictures: bool
) -> Iterator[tuple[Path, Restored]]:
    _prepare(home)
    busy = RefusedError("A restore into this home is running.", "Wait until it has ended.")
    with lock.exclusive(home / RESTORE_LOCK, busy=busy):
        shutil.rmtree(stage := home / RESTORE_STAGE, ignore_errors=True)
        stage.mkdir(0o700)
        try:
            with archive.reading(backup, passphrase) as tar:
                contents = _extract(tar, stage, with_pictures)
            opened = open_either(stage)
            if damage := opened.db.damage():
                raise DensaError(f"The backup's database is damaged ({damage}).", "Take another.")
            broken = opened.audit.first_break()
            opened.db.close()
            yield stage, Restored(contents, broken)
        finally:
            shutil.rmtree(stage, ignore_errors=True)


def _extract(tar: TarFile, stage: Path, with_pictures: bool) -> Contents:
    contents = None
    for member in tar:
        name, source = Path(member.name), tar.extractfile(member) if member.isfile() else None
        if source is None or name.is_absolute() or ".." in name.parts:
            raise _NO_BACKUP
        if contents is None:
            with suppress(ValueError):
                contents = Contents.model_validate_json(source.read(1 << 16))
            if contents is None or member.name != CONTENTS:
                raise _NO_BACKUP
        elif with_pictures or name.parts[0] != "pictures":
            for folder in reversed(name.parents):
                (stage / folder).mkdir(0o700, exist_ok=True)
            (stage / name).touch(0o600)
            with (stage / name).open("wb") as target:
                shutil.copyfileobj(source, target)
            os.utime(stage / name, (member.mtime, member.mtime))
    if contents is None:
        raise _NO_BACKUP
    return contents


def _is_same_home(home: Path, stage: Path) -> bool:
    pairs = (
        (home / layout.KEYS / n, stage / layout.KEYS / n)
        for n in ("pseudonym.key", "authority.crt")
    )
    return any(a.exists() and b.exists() and a.read_bytes() == b.read_bytes() for a, b in pairs)


def _keep_rotations(home: Path, stage: Path) -> None:
    """The sites trust only the newest authority."""
    for folder in (home / layout.KEYS).glob("rotation-*"):
        if not (target := stage / layout.KEYS / folder.name).exists():
            shutil.copytree(folder, target)


def _keep_what_is_newer(home: Path | None, stage: Path, given: list[list[Wish]]) -> None:
    """Withdrawals, acknowledged objects that still wait, and the key that the coordinator knows."""
    later = read_ledger(home / LEDGER) if home else []
    in_time = heapq.merge(read_ledger(stage / LEDGER), later, *given, key=lambda wish: wish.at)
    write_ledger(stage / LEDGER, in_time)
    if home is None:
        return
    for path in (home / "spool").glob("*"):
        with suppress(FileExistsError):
            os.link(path, stage / "spool" / path.name)
    with suppress(InputError):  # a damaged one is what the backup is for
        if membership := Membership.load(home / layout.KEYS):
            load_key(home / layout.KEYS / membership.key_file)
            for key in (home / layout.KEYS).glob("site-*.key"):
                shutil.copy2(key, stage / layout.KEYS)
            membership.save(stage / layout.KEYS)


def _complete(
    stage: Path, home: Path | None, found: Restored, by: str
) -> tuple[int, int, str | None]:
    """Return the IDs erased again, the pictures missing, and what holds up the scrub."""
    opened, erased, missing, unscrubbed = open_either(stage), 0, 0, None
    opened.audit.record("restored", by=by, made_at=found.contents.made_at)
    if isinstance(opened, Site):
        erased = enforce(opened)
        unscrubbed = scrub(opened)
        for name in opened.pictures.names():
            place = "pictures" / place_of(name)
            if not (stage / place).exists() and home and (home / place).exists():
                (stage / place).parent.mkdir(0o700, exist_ok=True)
                os.link(home / place, stage / place)
            missing += not (stage / place).exists() and not opened.pictures.is_intact(name)
    else:
        sign_bundles(opened)
    opened.db.close()
    return erased, missing, unscrubbed


def _swap(home: Path, stage: Path) -> Path | None:
    """Settings go last, so that the home is whole or no home."""
    os.sync()
    replaced = None
    if old := _content(home):
        replaced = home / f"{layout.REPLACED}{datetime.now(UTC):%Y%m%dT%H%M%S%f}"
        replaced.mkdir(0o700)
        for path in old:
            path.rename(replaced / path.name)
    for path in reversed(_content(stage)):
        path.rename(home / path.name)
    os.sync()
    return replaced
