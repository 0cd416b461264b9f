"""What a backfill is to fetch, and starting, pausing and cancelling it."""

import hashlib
from collections.abc import Iterable, Sequence
from datetime import date
from typing import Literal

from agent.backfill.stores import BackfillStores
from agent.home.daemon_state import settings_in_use
from agent.home.state_keys import PAUSED_BACKFILL
from birads.decoded_image import RENDER_VERSION
from birads.errors import InputError, NotFoundError, RefusedError
from birads.frozen_model import FrozenModel
from birads.reasons import Reason
from birads.screening import OVERRIDING_SETTINGS
from dicom_bridge.dicomweb.url import is_url
from dicom_bridge.query_retrieve.search import StudyQuery, date_range_queries
from store.site.backfills import BackfillRun, BackfillStudy
from store.site.shared_state import SharedState

EARLIEST_DATE = date(1950, 1, 1)

_RETRYABLE_REASONS = (Reason.UNREADABLE, Reason.UNDECODABLE, Reason.DECODER_FAILED)


class BackfillRequest(FrozenModel):
    """``pacs`` and ``method`` go before the settings. ``digest`` tells two lists apart."""

    format: Literal[1] = 1
    title: str = ""
    digest: str = ""
    pacs: str | None = None
    method: Literal["move", "get"] | None = None
    dry_run: bool = False


def request_backfill_by_dates(
    site: BackfillStores, request: BackfillRequest, first: date, last: date, by: str | None = None
) -> None:
    queries = date_range_queries(first, last)
    _submit_request(site, request, f"{first} to {last}", "", queries, (), by)


def request_backfill_by_accessions(
    site: BackfillStores, request: BackfillRequest, accessions: Sequence[str], by: str | None = None
) -> None:
    digest = hashlib.sha256("\n".join(accessions).encode()).hexdigest()
    queries = (StudyQuery(accession=each) for each in accessions)
    _submit_request(site, request, f"{len(accessions)} accession numbers", digest, queries, (), by)


def request_refetch(
    site: BackfillStores, request: BackfillRequest, reasons: Sequence[Reason], by: str | None = None
) -> None:
    """Without reasons: all that may come out otherwise today."""
    screening = site.settings.screening
    admitted = [
        reason
        for reason, setting in OVERRIDING_SETTINGS.items()
        if getattr(screening, setting.partition(".")[2]) and reason is not Reason.TEST_PATIENT
    ]
    studies = site.catalogue.studies_with(
        reasons or [*_RETRYABLE_REASONS, *admitted], 0 if reasons else RENDER_VERSION
    )
    studies += [] if reasons else site.pictures.damaged_studies()
    if not reasons or Reason.UNREADABLE in reasons:
        studies += site.catalogue.studies_assessed_without_a_picture()
    wanted = map(BackfillStudy, dict.fromkeys(studies))
    _submit_request(site, request, " ".join(["refetch", *reasons]), "", (), wanted, by)


def cancel_backfill(site: BackfillStores, by: str | None = None) -> None:
    with site.db.transaction():
        site.backfills.advance(_active_run(site, "cancel").id, "cancelled")
        site.audit.record("backfill_cancelled", by=by)


def set_backfill_paused(site: BackfillStores, by: str, *, paused: bool) -> None:
    """A study that is on its way still arrives. The pause outlasts a restart."""
    with site.db.transaction():
        run = _active_run(site, "pause" if paused else "resume")
        if is_paused(site.shared_state, run) != paused:
            site.shared_state.set(PAUSED_BACKFILL, run.id if paused else None)
            site.audit.record("backfill_paused" if paused else "backfill_resumed", by=by)


def is_paused(shared_state: SharedState, run: BackfillRun) -> bool:
    return run.is_active and shared_state.get(PAUSED_BACKFILL) == run.id


def _active_run(site: BackfillStores, action: str) -> BackfillRun:
    run = site.backfills.latest()
    if run is None or not run.is_active:
        raise NotFoundError("No backfill is under way.", f"There is nothing to {action}.")
    return run


def check_source(site: BackfillStores, request: BackfillRequest) -> str:
    """Return the PACS to fetch from. Raise InputError if the settings rule the request out."""
    settings = site.settings.backfill
    pacs = request.pacs or settings.pacs
    if not pacs:
        raise InputError(
            "No PACS is named to fetch from.",
            "Set backfill.pacs, or give --pacs, as AET@HOST:PORT or a DICOMweb URL.",
        )
    moves = not (is_url(pacs) or request.dry_run) and (request.method or settings.method) == "move"
    if moves and not settings_in_use(site).dicom.enabled:
        raise InputError(
            "C-MOVE needs the DICOM listener, and dicom.enabled is off.",
            "Set backfill.method to get, or fetch from a DICOMweb URL.",
        )
    return pacs


def _submit_request(
    site: BackfillStores,
    request: BackfillRequest,
    title: str,
    digest: str,
    queries: Iterable[StudyQuery],
    studies: Iterable[BackfillStudy],
    by: str | None,
) -> None:
    """The request that is under way already simply goes on."""
    check_source(site, request)
    request = request.model_copy(update={"title": title, "digest": digest})
    run = site.backfills.latest()
    active = (
        BackfillRequest.from_stored(run.request, "The backfill") if run and run.is_active else None
    )
    if active is None or (active.dry_run and active != request):
        site.audit.record("backfill_requested", request=title, dry_run=request.dry_run, by=by)
        texts = (query.model_dump_json(exclude_defaults=True) for query in queries)
        site.backfills.create(request.model_dump_json(), texts, studies)
    elif active != request:
        raise RefusedError(
            f"Another backfill ({active.title}) is under way.",
            "Follow it with `densa backfill`, or end it with `densa backfill --cancel`.",
        )
