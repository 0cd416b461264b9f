"""Work off a backfill in small steps: first search, then fetch one study at a time."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from datetime import datetime
from functools import partial

from agent.backfill.progress import backfill_free_bytes
from agent.backfill.request import BackfillRequest, is_paused
from agent.backfill.stores import BackfillStores
from agent.delivery.pacs_route import route_to_pacs
from birads.errors import DensaError
from birads.time_window import TimeWindow
from dicom_bridge.network.association import ScuConfig
from dicom_bridge.network.store_handler import StoreHandler
from dicom_bridge.query_retrieve import search
from dicom_bridge.query_retrieve.client import (
    QueryRetrieveError,
    QueryRetrieveScu,
    open_find_scu,
    open_retrieve_scu,
)
from dicom_bridge.screening import eligible_sop_classes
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
        settings = site.settings.backfill
        if self._task != (run.id, settings):
            self._task, self._not_before, self._failures = (run.id, settings), 0, 0
        request = BackfillRequest.from_stored(run.request, "The backfill")
        if note := self._pause_reason(run, request):
            site.backfills.set_note(run, note)
            return False
        if time.monotonic() < self._not_before or self._is_busy():
            return False
        try:
            route = route_to_pacs(site, request.pacs or settings.pacs or "", tls=settings.tls)
            if run.state == "searching":
                self._search(run, request, route)
            elif site.spool.count() < MAX_SPOOL_BACKLOG:
                self._fetch_next(run, request, route)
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

    def _search(self, run: BackfillRun, request: BackfillRequest, route: ScuConfig) -> None:
        backfills, started = self._site.backfills, time.monotonic()
        queries = backfills.queries(run.id, "waiting", _QUERIES_PER_ASSOCIATION)
        if not queries:
            backfills.advance(run.id, "done" if request.dry_run else "fetching")
            return
        largest = run.largest_answer
        with open_find_scu(route) as archive:
            for number, text in queries.items():
                query = search.StudyQuery.model_validate_json(text)
                answer = self._ask(archive, query, route)
                largest = max(largest, len(answer.studies))
                self._record_response(run, number, query, answer, largest)
                if not archive.is_open:
                    break
        self._succeeded(run, started, len(queries) / QUERIES_PER_STUDY)

    def _ask(
        self, archive: QueryRetrieveScu, query: search.StudyQuery, route: ScuConfig
    ) -> search.FindResponse:
        """Some PACS refuse a query that has too many matches, or a key that they lack. Others
        never answer it: that counts as a refusal the second time."""
        try:
            return archive.find(query)
        except QueryRetrieveError:
            if not archive.is_open and self._lost != query:
                self._lost = query
                raise
            with nullcontext(archive) if archive.is_open else open_find_scu(route) as probed:
                probed.find(
                    search.StudyQuery(accession="DENSA-PROBE")
                )  # fails too if all queries do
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

    def _fetch_next(self, run: BackfillRun, request: BackfillRequest, route: ScuConfig) -> None:
        backfills, started = self._site.backfills, time.monotonic()
        study = next(iter(backfills.studies(run.id, "waiting", 1)), None)
        if study is None:
            backfills.advance(run.id, "done")
            return
        try:
            backfills.record_attempt(run.id, study.uid, self._fetch(study.uid, request, route))
        except QueryRetrieveError as error:
            state: StudyState = (
                "waiting" if study.attempts + 1 < MAX_RETRIEVE_ATTEMPTS else "failed"
            )
            backfills.record_attempt(run.id, study.uid, state, str(error))
            raise
        self._succeeded(run, started, 1)

    def _fetch(self, study: str, request: BackfillRequest, route: ScuConfig) -> StudyState:
        settings = self._site.settings
        method = request.method or settings.backfill.method
        classes = eligible_sop_classes(settings.screening)
        connect = partial(open_retrieve_scu, route, method, self._intake, classes, self._syntaxes)
        arrived, failures = self._intake.expect(study), []
        with ExitStack() as associations:
            archive = associations.enter_context(connect())
            series = archive.find_series(study, classes)
            if series == []:
                return "nothing_usable"
            for each in [None] if series is None else [*series]:
                if not archive.is_open:
                    archive = associations.enter_context(connect())
                try:
                    archive.retrieve(method, study, each)
                except QueryRetrieveError as error:
                    failures.append(error)
        if failures:
            raise failures[0]
        if not arrived.is_set():
            raise QueryRetrieveError(
                f"{route.to} reports success, but nothing has arrived.",
                f"Check that its entry for {route.ae_title} leads to this host and port.",
            )
        return "fetched"
