"""Keep an export that an operator has uploaded, from its dry run until its import.

Each upload has a folder with a random name in the home's scratch space, which no backup includes.
The daemon empties that space when it starts, and an erasure removes all uploads.
"""

import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter

from agent.labels.export_options import ExportOptions
from agent.labels.file_import import ImportProgressCallback, import_labels
from agent.labels.import_report import ImportReport
from agent.labels.stores import LabelStores
from birads.errors import NotFoundError
from birads.frozen_model import FrozenModel
from ris_bridge.tables.files import is_workbook
from store import files

MAX_UPLOAD_MB = 100
KEEP_MINUTES = 30
OPTIONS_JSON = TypeAdapter(ExportOptions)

_RECORD = "upload.json"
_MAX_NAME_LENGTH = 255


class LabelUpload(FrozenModel):
    """``name`` is the user's name for the file. ``report`` was made with the ``options``."""

    format: Literal[1] = 1
    id: str
    by: str
    name: str
    suffix: str
    size: int
    options: ExportOptions = ExportOptions()
    report: ImportReport | None = None
    is_imported: bool = False


@contextmanager
def incoming_file(uploads: Path) -> Iterator[Path]:
    """Yield a private, empty file, which is removed unless it is passed to `keep_upload`."""
    uploads.mkdir(0o700, exist_ok=True)
    (folder := uploads / secrets.token_hex(16)).mkdir(0o700)
    try:
        (path := folder / "incoming").touch(0o600)
        yield path
    finally:
        if not (folder / _RECORD).exists():
            shutil.rmtree(folder, ignore_errors=True)


def keep_upload(site: LabelStores, received: Path, name: str, by: str) -> LabelUpload:
    """Make a file from `incoming_file` the user's upload, in place of any earlier one."""
    uploads = site.uploads_folder
    for earlier in _stored_uploads(uploads):
        if earlier.by == by:
            shutil.rmtree(uploads / earlier.id, ignore_errors=True)
    try:
        upload = LabelUpload(
            id=received.parent.name,
            by=by,
            name=name[-_MAX_NAME_LENGTH:],
            suffix=Path(name).suffix.lower() if is_workbook(Path(name)) else ".csv",
            size=received.stat().st_size,
        )
        received.rename(_export_path(uploads, upload))
    except FileNotFoundError:
        raise upload_gone_error() from None
    site.audit.record("label_export_uploaded", by=by, bytes=upload.size)
    _store(uploads, upload)
    return upload


def find_upload(uploads: Path, by: str) -> LabelUpload | None:
    """Only the user who has uploaded a file can see or import it."""
    return next((each for each in _stored_uploads(uploads) if each.by == by), None)


def upload_gone_error() -> NotFoundError:
    return NotFoundError(
        "That upload is no longer here.",
        f"Densa deletes it after {KEEP_MINUTES} minutes, at a restart, at an erasure and when you "
        "upload another. Upload the file again.",
    )


def discard_upload(site: LabelStores, upload: LabelUpload) -> None:
    shutil.rmtree(site.uploads_folder / upload.id, ignore_errors=True)
    site.audit.record("label_export_discarded", by=upload.by)


def import_upload(
    site: LabelStores,
    upload_id: str,
    options: ExportOptions,
    *,
    dry_run: bool,
    progress: ImportProgressCallback,
) -> None:
    """Store the report with the upload. After an import, only that report remains."""
    uploads = site.uploads_folder
    upload = next((each for each in _stored_uploads(uploads) if each.id == upload_id), None)
    if upload is None or upload.is_imported:
        raise upload_gone_error()
    if dry_run:
        upload = _store(uploads, upload, options=options, report=None)
    path = _export_path(uploads, upload)
    imported = import_labels(
        site, path, options.layout(), dry_run=dry_run, progress=progress, by=upload.by
    )
    report = ImportReport.of(imported, dry_run=dry_run)
    if dry_run:
        _store(uploads, upload, report=report)
    else:
        path.unlink(missing_ok=True)
        _store(uploads, upload, report=report, name="", is_imported=True)


def remove_expired_uploads(uploads: Path) -> None:
    """A folder's time is that of its upload's last dry run or import."""
    with suppress(FileNotFoundError):
        for folder in uploads.glob("*"):
            if abs(time.time() - folder.stat().st_mtime) > 60 * KEEP_MINUTES:
                shutil.rmtree(folder, ignore_errors=True)


def _stored_uploads(uploads: Path) -> Iterator[LabelUpload]:
    for folder in uploads.glob("*"):
        with suppress(FileNotFoundError):
            yield LabelUpload.from_stored((folder / _RECORD).read_bytes(), "The upload")


def _store(uploads: Path, upload: LabelUpload, **changes: Any) -> LabelUpload:
    """An upload that was removed meanwhile stays removed."""
    upload = upload.model_copy(update=changes)
    with suppress(FileNotFoundError):
        files.write(uploads / upload.id / _RECORD, upload.model_dump_json().encode())
    return upload


def _export_path(uploads: Path, upload: LabelUpload) -> Path:
    return uploads / upload.id / f"export{upload.suffix}"
