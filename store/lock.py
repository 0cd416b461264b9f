"""One daemon for each home. The kernel frees the lock however its holder ends."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from birads.errors import RefusedError

# `is_held` takes the lock for an instant, which must not turn a starting daemon away.
_TRIES = 20
_SILENT_SECONDS = 30


@contextmanager
def exclusive(
    path: Path, option: str = "--home", busy: RefusedError | None = None
) -> Iterator[None]:
    with path.open("a") as file:
        for _ in range(_TRIES):
            if _take(file, fcntl.LOCK_EX):
                pulse(path)
                yield
                return
            time.sleep(0.05)
    raise busy or RefusedError(
        f"Densa is already running on {path.parent}.", f"Stop it first, or use another {option}."
    )


def is_held(path: Path) -> bool:
    with path.open("a") as file:
        return not _take(file, fcntl.LOCK_SH)


def pulse(path: Path) -> None:
    """Show that the holder still works. That needs no room on the disk."""
    os.utime(path, (time.time(),) * 2)


def is_frozen(path: Path) -> bool:
    return is_held(path) and abs(time.time() - path.stat().st_mtime) > _SILENT_SECONDS


def leave_word(path: Path, text: str | None) -> None:
    """What the holder wants other processes to know, in place of its earlier word."""
    path.write_text(text or "")


def word_of(path: Path) -> str | None:
    return (path.read_text() or None) if is_held(path) else None


def _take(file: IO[str], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
