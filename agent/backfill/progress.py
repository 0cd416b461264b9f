"""How a backfill stands, and whether it will fit."""

import shutil
from dataclasses import dataclass
from statistics import mean

from agent.backfill.request import BackfillRequest, is_paused
from agent.backfill.stores import BackfillStores
from agent.home.daemon_state import settings_in_use
from agent.terminal import format_bytes
from birads.plurals import count_of
from dicom_bridge.query_retrieve.search import StudyQuery
from store.site.backfills import RunState

_IMAGES_PER_STUDY = 4
_PICTURE_BYTES = 800_000  # a breast that fills half of a 1024-pixel picture
_MAX_PROBLEMS_LISTED = 1000
_PAUSED = "It is paused. Resume it in the console, or with `densa backfill --resume`."


@dataclass(frozen=True)
class BackfillProgress:
    """The five counts from ``waiting`` on add up to ``found``. ``note`` says why it waits."""

    request: str
    dry_run: bool
    state: RunState
    note: str | None
    queries_left: int
    not_found: int
    incomplete_searches: int
    found: int
    waiting: int
    fetched: int
    known: int
    nothing_usable: int
    failed: int
    needed_bytes: int
    room_bytes: int
    paused: bool = False


def backfill_progress(site: BackfillStores) -> BackfillProgress | None:
    run = site.backfills.latest()
    if run is None:
        return None
    request = BackfillRequest.from_stored(run.request, "The backfill")
    studies, queries = site.backfills.count_studies(run.id), site.backfills.count_queries(run.id)
    picture = mean(site.catalogue.recent_picture_bytes() or [_PICTURE_BYTES])
    paused = is_paused(site.shared_state, run)
    return BackfillProgress(
        request=request.title,
        dry_run=request.dry_run,
        state=run.state,
        note=_PAUSED if paused else run.note,
        queries_left=queries.get("waiting", 0),
        not_found=queries.get("unmatched", 0),
        incomplete_searches=queries.get("incomplete", 0),
        found=sum(studies.values()),
        waiting=studies.get("waiting", 0),
        fetched=studies.get("fetched", 0),
        known=studies.get("known", 0),
        nothing_usable=studies.get("nothing_usable", 0),
        failed=studies.get("failed", 0),
        needed_bytes=round(studies.get("waiting", 0) * _IMAGES_PER_STUDY * picture),
        room_bytes=max(backfill_free_bytes(site), 0),
        paused=paused,
    )


def describe_backfill(progress: BackfillProgress) -> str:
    found = count_of(progress.found, "study", "studies")
    if progress.state == "searching":
        queries = count_of(progress.queries_left, "query", "queries")
        text = f"searching, {found} found, {queries} left"
    elif progress.dry_run:
        text = f"dry run {progress.state}, {found} found, {progress.known} here already"
    else:
        counts = {
            "here already": progress.known,
            "without a usable image": progress.nothing_usable,
            "failed": progress.failed,
        }
        others = "".join(f", {count} {name}" for name, count in counts.items() if count)
        text = f"{progress.state}, {progress.fetched} of {found} fetched{others}"
    return f"{progress.request}: {text}." + (f" Waiting: {progress.note}" if progress.note else "")


def describe_estimate(site: BackfillStores, progress: BackfillProgress) -> str:
    minutes = progress.waiting / site.settings.backfill.studies_per_minute
    duration = f"{minutes / 60:.0f} hours" if minutes >= 120 else f"{minutes:.1f} minutes"
    studies = count_of(progress.waiting, "study", "studies")
    caution = (
        ""
        if progress.needed_bytes <= progress.room_bytes
        else " It will pause when that is used up."
    )
    return (
        f"{studies} to fetch: at least {duration}, and about "
        f"{format_bytes(progress.needed_bytes)}. "
        f"There is room for {format_bytes(progress.room_bytes)}.{caution}"
    )


def backfill_free_bytes(site: BackfillStores) -> int:
    """The bytes that a backfill may still fill. It stops before live images would be refused."""
    kept = settings_in_use(site).dicom.min_free_mb + site.settings.backfill.reserve_mb
    return shutil.disk_usage(site.home).free - (kept << 20)


def list_backfill_problems(site: BackfillStores) -> list[str]:
    """A sentence for each thing that was asked for and has not come, up to 1,000 of each kind."""
    run = site.backfills.latest()
    if run is None:
        return []
    problems = []
    for text in site.backfills.queries(run.id, "unmatched", _MAX_PROBLEMS_LISTED).values():
        problems.append(
            f"{StudyQuery.model_validate_json(text).accession}: PACS has no such study."
        )
    for text in site.backfills.queries(run.id, "incomplete", _MAX_PROBLEMS_LISTED).values():
        query = StudyQuery.model_validate_json(text)
        place = query.accession or " to ".join(map(str, sorted(set(query.days or ()))))
        problems.append(
            f"{place}: PACS may hold more than it has listed. Raise its limit of answers, "
            "or fetch by accession numbers."
        )
    for study in site.backfills.studies(run.id, "failed", _MAX_PROBLEMS_LISTED):
        problems.append(f"{study.accession or study.uid}: {study.note}")
    return list(dict.fromkeys(problems))
