"""Upload a label export, see its dry run, and import exactly that file with those options."""

from contextlib import suppress
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Form, Request, Response
from fastapi.concurrency import run_in_threadpool

from agent.health.operator_tasks import BACKFILL, LABEL_IMPORT
from agent.labels import uploads
from agent.labels.export_options import ExportOptions
from agent.labels.uploads import LabelUpload
from agent.web.authentication import CurrentSite
from agent.web.console.authentication import (
    FormText,
    OperatorSession,
    SignedInSession,
    UploadingOperator,
    require_csrf_token,
)
from agent.web.console.background_operations import OperationRunner, Operations
from agent.web.console.file_form import receive_file
from agent.web.console.rendering import redirect, render_page, require_unchanged, version_of
from birads.dates import DateOrder
from birads.errors import ConflictError, NotFoundError
from birads.label import Language

router = APIRouter(prefix=LABEL_IMPORT.path, include_in_schema=False)

BODY_LIMIT_MB = {f"{LABEL_IMPORT.path}/upload": uploads.MAX_UPLOAD_MB + 1}
"""The file's own limit is reached first, so its refusal has the remedy for an export."""

_Encoding = Literal["utf-8-sig", "utf-16", "cp1252", "cp1250", "iso-8859-15", "cp850"]
_ENCODINGS: dict[_Encoding, str] = {
    "utf-8-sig": "UTF-8",
    "utf-16": "UTF-16",
    "cp1252": "cp1252 (Windows, Western)",
    "cp1250": "cp1250 (Windows, Central European)",
    "iso-8859-15": "ISO 8859-15",
    "cp850": "cp850 (DOS)",
}


@router.get("")
def page(
    request: Request, site: CurrentSite, operations: Operations, session: SignedInSession
) -> Response:
    by = session.audit_name
    operation = operations.get(_operation_key(by))  # first, so that no report is missed
    upload = uploads.find_upload(site.uploads_folder, by) if session.may_operate else None
    return render_page(
        request,
        "label_import",
        operation=operation,
        upload=upload,
        seen=upload and _version(upload),
        settings=site.settings.labels,
        encodings=_ENCODINGS,
        has_options=upload and upload.options != ExportOptions(),
        max_mb=uploads.MAX_UPLOAD_MB,
        keep_minutes=uploads.KEEP_MINUTES,
        backfill=BACKFILL,
    )


@router.post("/upload")
async def upload_export(
    request: Request, site: CurrentSite, operations: Operations, session: UploadingOperator
) -> Response:
    """It has no form parameter, because FastAPI would read the body before it checks the role."""
    by = session.audit_name
    _require_idle(operations, by)
    with request.app.state.label_uploads.slot(), uploads.incoming_file(site.uploads_folder) as path:
        with path.open("wb") as file:
            check_token = partial(require_csrf_token, request, session)
            name = await receive_file(request, file, check_token, uploads.MAX_UPLOAD_MB)
        _require_idle(operations, by)
        upload = await run_in_threadpool(uploads.keep_upload, site, path, name, by)
    return await run_in_threadpool(_start, operations, upload, upload.options, dry_run=True)


def _options(
    *,
    accession_column: FormText = "",
    study_column: FormText = "",
    density_column: FormText = "",
    other_density_column: FormText = "",
    side_column: FormText = "",
    report_column: FormText = "",
    race_column: FormText = "",
    patient_column: FormText = "",
    date_column: FormText = "",
    date_order: Annotated[DateOrder | None, Form()] = None,
    language: Annotated[Language | None, Form()] = None,
    sheet: FormText = "",
    encoding: Annotated[_Encoding, Form()] = "utf-8-sig",
) -> ExportOptions:
    densities = filter(None, (density_column.strip(), other_density_column.strip()))
    return ExportOptions(
        accession_column=accession_column.strip() or None,
        study_column=study_column.strip() or None,
        density_columns=tuple(dict.fromkeys(densities)),
        side_column=side_column.strip() or None,
        report_column=report_column.strip() or None,
        race_column=race_column.strip() or None,
        patient_column=patient_column.strip() or None,
        date_column=date_column.strip() or None,
        date_order=date_order,
        language=language,
        sheet=sheet or None,
        encoding=encoding,
    )


@router.post("/{upload_id}/check")
def check(
    site: CurrentSite,
    operations: Operations,
    session: OperatorSession,
    upload_id: str,
    options: Annotated[ExportOptions, Depends(_options)],
) -> Response:
    upload = _own_upload(site, session, upload_id)
    return _start(operations, upload, options, dry_run=True)


@router.post("/{upload_id}/import")
def import_export(
    site: CurrentSite,
    operations: Operations,
    session: OperatorSession,
    upload_id: str,
    seen: FormText = "",
) -> Response:
    upload = _own_upload(site, session, upload_id)
    if not upload.is_imported:
        require_unchanged(seen, _version(upload), "The dry run")
    return _start(operations, upload, upload.options, dry_run=False)


@router.post("/{upload_id}/discard")
def discard(
    site: CurrentSite, operations: Operations, session: OperatorSession, upload_id: str
) -> Response:
    _require_idle(operations, session.audit_name)
    with suppress(NotFoundError):
        uploads.discard_upload(site, _own_upload(site, session, upload_id))
    if operation := operations.get(_operation_key(session.audit_name)):
        operations.dismiss(operation)
    return redirect(LABEL_IMPORT.path)


def _own_upload(site: CurrentSite, session: OperatorSession, upload_id: str) -> LabelUpload:
    upload = uploads.find_upload(site.uploads_folder, session.audit_name)
    if upload is None or upload.id != upload_id:
        raise uploads.upload_gone_error()
    return upload


def _start(
    operations: OperationRunner, upload: LabelUpload, options: ExportOptions, *, dry_run: bool
) -> Response:
    """An upload that has been imported is done with, so a form that is sent again does nothing."""
    if upload.is_imported:
        return redirect(LABEL_IMPORT.path)
    as_json = uploads.OPTIONS_JSON.dump_json(options, ensure_ascii=True).decode()
    return operations.start(
        _operation_key(upload.by),
        ["labels", "import-upload", upload.id, as_json, *(["--dry-run"] if dry_run else [])],
        title="Checking a label export" if dry_run else "Importing a label export",
        page=LABEL_IMPORT.path,
        by=upload.by,
    )


def _require_idle(operations: OperationRunner, by: str) -> None:
    operation = operations.get(_operation_key(by))
    if operation and operation.is_running:
        raise ConflictError(
            "Your last upload is still being read.", "Wait until that is done, or stop it."
        )


def _operation_key(by: str) -> str:
    return f"labels of {by}"


def _version(upload: LabelUpload) -> str:
    return version_of(upload.id, upload.options, upload.report)
