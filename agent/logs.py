"""Logging that holds no patient data."""

import logging
import os
import sqlite3
import sys
import threading
import traceback
import warnings
from types import TracebackType

from birads.errors import DensaError

_ExcInfo = tuple[type[BaseException], BaseException, TracebackType | None] | tuple[None, None, None]

PACKAGES = ("agent", "coordinator", "dicom_bridge", "experiments", "federation", "inference")

_DICOM_LIBRARIES = ("pydicom", "pynetdicom", "dicomweb_client")
_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4}


log = logging.getLogger(__name__)


class _RedactingFormatter(logging.Formatter):
    def formatException(self, ei: _ExcInfo) -> str:  # noqa: N802
        return redacted_traceback(ei[1]) if ei[1] else ""


class _JournalFormatter(_RedactingFormatter):
    """The journal adds the time, and takes each line's priority from its start."""

    def format(self, record: logging.LogRecord) -> str:
        priority = _PRIORITIES.get(record.levelno, 3)
        return "\n".join(f"<{priority}>{line}" for line in super().format(record).splitlines())


def _is_journal() -> bool:
    """As systemd.exec(5) says to tell."""
    stream = os.fstat(2)
    return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"


def redacted_traceback(error: BaseException) -> str:
    """Where an error arose and its type. Its text is left out, since that can quote any data."""
    cause = f": {error.strerror}" if isinstance(error, OSError) and error.strerror else ""
    return "".join([*traceback.format_tb(error.__traceback__), type(error).__name__, cause])


def configure_logging(level: int) -> None:
    handler = logging.StreamHandler(sys.stderr)
    plain = _RedactingFormatter("%(asctime)s %(levelname)s %(name)s: %(message)s")
    handler.setFormatter(_JournalFormatter("%(name)s: %(message)s") if _is_journal() else plain)
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for package in PACKAGES:
        logging.getLogger(package).setLevel(level)
    # These quote attributes and request lines.
    for library in (*_DICOM_LIBRARIES, "uvicorn.access", "python_multipart", "urllib3"):
        logging.getLogger(library).propagate = False
        logging.getLogger(library).addHandler(logging.NullHandler())
    warnings.filterwarnings("ignore", module="|".join(_DICOM_LIBRARIES))
    warnings.filterwarnings("ignore", "The 'alias' attribute")  # FastAPI's, at each first body
    # Flower sets its own level and handler when it is imported. A filter outlasts that.
    flower = logging.getLogger("flwr")
    flower.addFilter(lambda record: record.levelno >= logging.WARNING)
    flower.propagate = False
    threading.excepthook = _log_thread_failure


def _log_thread_failure(failure: threading.ExceptHookArgs) -> None:
    log.error("A thread failed.", exc_info=failure.exc_value)


def log_failure(error: Exception, what: str) -> None:
    from store.database import explain_sqlite_error  # commands start faster without it

    known = explain_sqlite_error(error) if isinstance(error, sqlite3.Error) else error
    if isinstance(known, DensaError):
        log.error("%s %s", what, known)
    else:
        log.error("%s", what, exc_info=error)
