"""Work off a backfill in small steps: first search, then fetch one study at a time."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from datetime import datetime

from agent.backfill.progress import backfill_free_bytes
from agent.backfill.request import BackfillRequest, is_paused
from agent.backfill.source import BackfillSource, backfill_source
from agent.backfill.stores import BackfillStores
from birads.errors import DensaError
from birads.time_window import TimeWindow
from dicom_bridge.network.store_handler import StoreHandler
from dicom_bridge.query_retrieve import search
from dicom_bridge.query_retrieve.archive import PROBE_ACCESSION, Archive, QueryRetrieveError
from runtime.backoff import backoff_seconds
from store.site.backfills import BackfillRun, BackfillStudy, QueryState, StudyState

log = logging.getLogger(__name__)

MAX_RETRIEVE_ATTEMPTS = 3
MAX_SPOOL_BACKLOG = 16
QUERIES_PER_STUDY = 10

_QUERIES_PER_ASSOCIATION = 10
_MAX_PAUSE_SECONDS = 60


class BackfillWorker:
    """For one thread at a time. All that must outlast a restart is in the store."""

    def __init__(
        self,
        site: BackfillStores,
        intake: StoreHandler,
        syntaxes: Sequence[str],
        is_busy: Callable[[], bool],
    ) -> None:
        self._site = site
        self._intake = intake
        self._syntaxes = syntaxes
        self._is_busy = is_busy
        self._task: object = None
        self._not_before = 0.0
        self._failures = 0
        self._lost: search.StudyQuery | None = None

    def step(self) -> bool:
        """Return whether there may be more to do at once."""
        site, run = self._site, self._site.backfills.latest()
        if run is None or not run.is_active or is_paused(site.shared_state, run):
            return False
        task = run.id, site.settings.backfill, site.settings.dicomweb
        if self._task != task:
            self._task, self._not_before, self._failures = task, 0, 0
        request = BackfillRequest.from_stored(run.request, "The backfill")
        if note := self._pause_reason(run, request):
            site.backfills.set_note(run, note)
            return False
        if time.monotonic() < self._not_before or self._is_busy():
            return False
        try:
            source = backfill_source(site, request, self._intake, self._syntaxes)
            if run.state == "searching":
                self._search(run, request, source)
            elif site.spool.count() < MAX_SPOOL_BACKLOG:
                self._fetch_next(run, source)
            else:
                return False
        except DensaError as error:
            log.warning("The backfill waits. %s", error)
            site.backfills.set_note(run, str(error))
            pause = backoff_seconds(self._failures, limit=_MAX_PAUSE_SECONDS)
            self._not_before = time.monotonic() + pause
            self._failures += 1
        return True

    def pause_left(self) -> float:
        """The seconds until the rate limit, or the back-off after a failure, allows a step."""
        return max(self._not_before - time.monotonic(), 0)

    def _pause_reason(self, run: BackfillRun, request: BackfillRequest) -> str | None:
        settings = self._site.settings.backfill
        if not (request.pacs or settings.pacs):
            return "No PACS is named. Set backfill.pacs."
        if not request.dry_run and datetime.now().time() not in TimeWindow.parse(settings.hours):
            return f"It runs only {settings.hours}. See backfill.hours."
        has_more = run.state == "fetching" and self._site.backfills.studies(run.id, "waiting", 1)
        if has_more and backfill_free_bytes(self._site) <= 0:
            return "The disk is down to backfill.reserve_mb. Make room, and it goes on."
        return None

    def _succeeded(self, run: BackfillRun, started: float, studies: float) -> None:
        self._site.backfills.set_note(run, None)
        rate = self._site.settings.backfill.studies_per_minute
        self._not_before, self._failures = started + 60 * studies / rate, 0

    def _search(self, run: BackfillRun, request: BackfillRequest, source: BackfillSource) -> None:
        backfills, started = self._site.backfills, time.monotonic()
        queries = backfills.queries(run.id, "waiting", _QUERIES_PER_ASSOCIATION)
        if not queries:
            backfills.advance(run.id, "done" if request.dry_run else "fetching")
            return
        largest = run.largest_answer
        with source.open_to_search() as archive:
            for number, text in queries.items():
                query = search.StudyQuery.model_validate_json(text)
                answer = self._ask(archive, query, source)
                largest = max(largest, len(answer.studies))
                self._record_response(run, number, query, answer, largest)
                if not archive.is_open:
                    break
        self._succeeded(run, started, len(queries) / QUERIES_PER_STUDY)

    def _ask(
        self, archive: Archive, query: search.StudyQuery, source: BackfillSource
    ) -> search.FindResponse:
        """Some PACS refuse a query that has too many matches, or a key that they lack. Others
        never answer it: that counts as a refusal the second time."""
        try:
            return archive.find(query)
        except QueryRetrieveError:
            if not archive.is_open and self._lost != query:
                self._lost = query
                raise
            with nullcontext(archive) if archive.is_open else source.open_to_search() as probed:
                # This fails too if all queries do.
                probed.find(search.StudyQuery(accession=PROBE_ACCESSION))
            return search.FindResponse([], cut_short=True)

    def _record_response(
        self,
        run: BackfillRun,
        number: int,
        query: search.StudyQuery,
        answer: search.FindResponse,
        largest: int,
    ) -> None:
        site, found = self._site, search.matching_studies(query, answer)
        further = search.follow_up_queries(query, answer, largest)
        outcome: QueryState | None = "unmatched" if query.accession and not found else None
        studies = [
            BackfillStudy(
                study.uid,
                study.accession,
                study.day.isoformat() if study.day else None,
                "known" if site.catalogue.is_complete(study.uid) else "waiting",
            )
            for study in found
        ]
        with site.db.transaction():
            if (latest := site.backfills.latest()) and latest.id == run.id:
                site.backfills.add_studies(run.id, studies)
                site.backfills.add_queries(run.id, (q.model_dump_json() for q in further or ()))
                outcome = "incomplete" if further is None else outcome
                site.backfills.answer_query(run.id, number, outcome, largest)

    def _fetch_next(self, run: BackfillRun, source: BackfillSource) -> None:
        backfills, started = self._site.backfills, time.monotonic()
        study = next(iter(backfills.studies(run.id, "waiting", 1)), None)
        if study is None:
            backfills.advance(run.id, "done")
            return
        try:
            backfills.record_attempt(run.id, study.uid, self._fetch(study.uid, source))
        except QueryRetrieveError as error:
            state: StudyState = (
                "waiting" if study.attempts + 1 < MAX_RETRIEVE_ATTEMPTS else "failed"
            )
            backfills.record_attempt(run.id, study.uid, state, str(error))
            raise
        self._succeeded(run, started, 1)

    def _fetch(self, study: str, source: BackfillSource) -> StudyState:
        arrived, failures = self._intake.expect(study), []
        with ExitStack() as connections:
            archive = connections.enter_context(source.open_to_retrieve())
            series = archive.find_series(study, source.classes)
            if series == []:
                return "nothing_usable"
            for each in [None] if series is None else [*series]:
                if not archive.is_open:
                    archive = connections.enter_context(source.open_to_retrieve())
                try:
                    archive.retrieve(study, each)
                except QueryRetrieveError as error:
                    failures.append(error)
        if failures:
            raise failures[0]
        if not arrived.is_set():
            raise archive.nothing_arrived_error()
        return "fetched"
