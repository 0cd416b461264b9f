"""Stream received objects to disk and into the spool, whichever protocol brings them."""

import logging
import secrets
import shutil
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from enum import IntEnum
from io import BytesIO, FileIO
from pathlib import Path
from typing import Self

from pydicom.dataset import Dataset
from pydicom.tag import Tag

from birads.errors import DensaError
from dicom_bridge.attributes import get_text
from dicom_bridge.partial_read import read_partial_dataset
from store.database import explain_sqlite_error
from store.queue import Priority
from store.site.spool import Arrival, Spool

log = logging.getLogger(__name__)

_STUDY_UID = Tag("StudyInstanceUID")
_PEEK_BYTES = 1 << 20
_CHECK_DISK_BYTES = 8 << 20


class FailureReason(IntEnum):
    """A C-STORE's status, and the Failure Reason in a STOW-RS response."""

    OUT_OF_RESOURCES = 0xA700
    OTHER_STUDY = 0xA901
    CANNOT_UNDERSTAND = 0xC000
    UNSUPPORTED_SYNTAX = 0xC122


@dataclass(frozen=True)
class Refusal:
    """``cause`` is whole sentences. ``is_transient``: the same object may be stored later."""

    reason: FailureReason
    cause: str
    is_transient: bool = False


_TOO_LARGE = Refusal(
    FailureReason.OUT_OF_RESOURCES, "An object is larger than dicom.max_object_mb."
)
_DISK_FULL = Refusal(
    FailureReason.OUT_OF_RESOURCES,
    "Less than dicom.min_free_mb is free. Make room on the disk.",
    is_transient=True,
)


@dataclass(frozen=True)
class StoreLimits:
    max_object_bytes: int
    min_free_bytes: int
    syntaxes: Sequence[str]


@dataclass(frozen=True, eq=False)
class StoreFailure:
    """Why an object within the limits was not stored, and how many bytes had been received."""

    error: Exception
    size: int

    @property
    def cause(self) -> str:
        """The text of an unknown error can quote any data, so only its type is given."""
        error = self.error
        if isinstance(error, sqlite3.Error):
            error = explain_sqlite_error(error) or error
        if isinstance(error, DensaError):
            return error.problem.rstrip(".")
        return getattr(error, "strerror", None) or type(self.error).__name__


@dataclass(frozen=True)
class ObjectKeys:
    """``head`` has the object's attributes up to its Study Instance UID."""

    study_uid: str | None = None
    accession: str | None = None
    study_date: str | None = None
    sop_class: str | None = None
    sop_uid: str | None = None
    head: Dataset = field(default_factory=Dataset)


@dataclass(eq=False)
class IncomingFile:
    """The file that an object is written to. pynetdicom takes it for a temporary file.

    When a limit is exceeded, the file is deleted and ``refusal`` names the limit.
    """

    path: Path
    limits: StoreLimits
    refusal: Refusal | None = None
    error: OSError | None = None
    size: int = 0
    _keys: ObjectKeys | None = None
    _checked_until: int = 0
    _output: FileIO | None = None

    @property
    def name(self) -> str:
        return str(self.path)

    @property
    def file(self) -> Self:
        return self

    def write(self, data: bytes | memoryview) -> None:
        if not (self.refusal or self.error):
            try:
                self.refusal = self._append(data)
            except OSError as error:
                self.error = error
            if self.refusal or self.error:
                self.keys()
                self.close()

    def flush(self) -> None:
        """Nothing is buffered."""

    def keys(self) -> ObjectKeys:
        """Call it once no more is written. The keys stay known when the file has gone."""
        self._keys = self._keys or _read_keys(self.path)
        return self._keys

    def is_of_study(self, study_uid: str) -> bool:
        """Another thread may be writing the file, or moving it."""
        so_far = self._keys or _read_keys(self.path)
        return (self._keys or so_far).study_uid == study_uid

    def close(self) -> None:
        with suppress(OSError):
            if self._output:
                self._output.close()
        with suppress(OSError):  # the next start empties the folder
            self.path.unlink()

    def _append(self, data: bytes | memoryview) -> Refusal | None:
        self.size += len(data)
        if self.size > self.limits.max_object_bytes:
            return _TOO_LARGE
        if self.size > self._checked_until:
            self._checked_until = self.size + _CHECK_DISK_BYTES
            if shutil.disk_usage(self.path.parent).free < self.limits.min_free_bytes:
                return _DISK_FULL
        if self._output is None:
            self.path.touch(0o600)
            self._output = FileIO(self.path, "w")
        remaining = memoryview(data)
        while remaining:
            remaining = remaining[self._output.write(remaining) :]
        return None


class Intake:
    """Receive objects without holding them in memory. Safe to share between threads.

    Each object is streamed to a file in ``scratch``, which must be on the spool's file system. For
    each object within the limits, either ``on_stored`` or ``on_failure`` is called. ``discards``
    gets its attributes up to the Study Instance UID, and may have it acknowledged without being
    spooled.
    """

    def __init__(
        self, spool: Spool, scratch: Path, limits: StoreLimits, is_old: Callable[[str | None], bool]
    ) -> None:
        self.limits = limits
        self._spool = spool
        self._scratch = scratch
        self._is_old = is_old
        self._incoming: set[IncomingFile] = set()
        self._transfers: dict[object, set[str]] = {}
        self._expected: dict[str | None, threading.Event] = {}
        self.discards: Callable[[Dataset, Arrival], bool] = lambda *_: False
        self.on_stored: Callable[[], None] = lambda: None
        self.on_failure: Callable[[StoreFailure], None] = lambda _: None

    def open(self) -> IncomingFile:
        """Begin an object. Pass it to `accept` or to `discard` in the end."""
        incoming = IncomingFile(self._scratch / secrets.token_hex(16), self.limits)
        self._incoming.add(incoming)
        return incoming

    def accept(self, incoming: IncomingFile, arrival: Arrival) -> Refusal | None:
        """Spool a complete object. Unless it is refused, it then survives a power cut."""
        try:
            if incoming.refusal:
                return incoming.refusal
            if incoming.error:
                raise incoming.error
            self._spool_object(incoming, arrival)
        except Exception as error:
            self.on_failure(failure := StoreFailure(error, incoming.size))
            if not isinstance(error, OSError | sqlite3.Error | DensaError):
                log.exception("An object could not be stored.")
            remedy = error.remedy if isinstance(error, DensaError) else "Run `densa doctor`."
            cause = f"An object could not be stored ({failure.cause}). {remedy}"
            return Refusal(FailureReason.OUT_OF_RESOURCES, cause, is_transient=True)
        finally:
            self.discard(incoming)
        self.on_stored()
        return None

    def discard(self, incoming: IncomingFile) -> None:
        self._incoming.discard(incoming)
        incoming.close()

    @contextmanager
    def transfer(self) -> Iterator[set[str]]:
        """Inside the block, the studies that are added to the set count as being received."""
        key = object()
        self._transfers[key] = set()
        try:
            yield self._transfers[key]
        finally:
            del self._transfers[key]

    def is_receiving(self, study_uid: str) -> bool:
        """Whether an object of this study is being received, or more may follow in a transfer."""
        return any(each.is_of_study(study_uid) for each in self._incoming.copy()) or any(
            study_uid in studies for studies in self._transfers.copy().values()
        )

    def expect(self, study_uid: str) -> threading.Event:
        """Return an event that is set when an object of this study arrives. One study at a time."""
        self._expected = {study_uid: threading.Event()}
        return self._expected[study_uid]

    def _spool_object(self, incoming: IncomingFile, arrival: Arrival) -> None:
        keys = incoming.keys()
        arrival = replace(arrival, study_uid=keys.study_uid, accession=keys.accession)
        is_background = arrival.fetched or self._is_old(keys.study_date)
        priority = Priority.BACKGROUND if is_background else Priority.LIVE
        if not self.discards(keys.head, arrival):
            self._spool.accept(incoming.path, arrival, priority)
        if arrived := self._expected.get(keys.study_uid):
            arrived.set()


def _read_keys(path: Path) -> ObjectKeys:
    """Read what is needed to show the study as pending at once, and to queue it."""
    # A damaged object is acknowledged too, and is set aside when it is decoded.
    with suppress(Exception), path.open("rb") as file:
        head = read_partial_dataset(BytesIO(file.read(_PEEK_BYTES)), lambda tag: tag > _STUDY_UID)

        def text(keyword: str) -> str | None:
            return get_text(head, keyword) or None

        return ObjectKeys(
            study_uid=text("StudyInstanceUID"),
            accession=text("AccessionNumber"),
            study_date=text("StudyDate"),
            sop_class=text("SOPClassUID"),
            sop_uid=text("SOPInstanceUID"),
            head=head,
        )
    return ObjectKeys()
