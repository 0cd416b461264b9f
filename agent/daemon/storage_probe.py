"""Know whether an image would be stored: from those that come, and between them from a probe."""

import errno
import os
import sqlite3
import tempfile
import threading
import time
from pathlib import Path

from agent.home.site import Site
from birads.errors import DensaError
from dicom_bridge.intake import Intake, StoreFailure

_PROBE_SECONDS = 10
_MAX_PROBE_BYTES = 8 << 20
_UNEXPLAINED_SECONDS = 300
_STORAGE_ERRORS = (OSError, sqlite3.Error, DensaError)


class StorageProbe:
    """A fault of the disk or the database stands until a probe as large as the failed object
    passes, so a small object that gets through does not end it. Any other fault stands until an
    object is stored, or for five minutes."""

    def __init__(self, site: Site, intake: Intake) -> None:
        self._site = site
        self._failure: StoreFailure | None = None
        self._failed_at = self._probed_at = time.monotonic()
        self._lock = threading.Lock()
        intake.on_failure, intake.on_stored = self._failed, self._stored

    @property
    def fault(self) -> str | None:
        failure = self._failure
        return f"Images cannot be stored ({failure.cause})." if failure else None

    def step(self) -> None:
        earlier, now = self._failure, time.monotonic()
        if earlier is None:
            is_due = now - self._probed_at >= _PROBE_SECONDS
        else:
            is_due = isinstance(earlier.error, _STORAGE_ERRORS)
            is_due = is_due or now - self._failed_at >= _UNEXPLAINED_SECONDS
        if is_due:
            found = self._probe(earlier.size if earlier else 1)
            self._probed_at = time.monotonic()
            with self._lock:
                if self._failure is earlier:
                    self._failure = found

    def _failed(self, failure: StoreFailure) -> None:
        with self._lock:
            self._failure, self._failed_at = failure, time.monotonic()

    def _stored(self) -> None:
        with self._lock:
            if self._failure and not isinstance(self._failure.error, _STORAGE_ERRORS):
                self._failure = None

    def _probe(self, size: int) -> StoreFailure | None:
        site = self._site
        folders = (site.scratch, site.spool.folder, site.home / "pictures")
        try:
            for folder in folders:
                _write_probe_file(folder, size if folder == site.scratch else 1)
            if len({folder.stat().st_dev for folder in folders}) > 1:  # files move by a rename
                raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))
            site.spool.probe()
        except _STORAGE_ERRORS as error:
            return StoreFailure(error, size)
        return None


def _write_probe_file(folder: Path, size: int) -> None:
    """A file without a name. Of a large one only the end is written."""
    written = max(min(size, _MAX_PROBE_BYTES), 1)
    with tempfile.TemporaryFile(dir=folder) as file:
        file.seek(max(size - written, 0))
        file.write(bytes(written))
        file.flush()
        os.fsync(file.fileno())
