"""Backfills from an archive that hangs up, or claims to have sent what it has not."""

from datetime import date

import pytest
from pydicom.dataset import Dataset
from pynetdicom import AE, evt

from agent.backfill import fetcher
from agent.backfill.progress import backfill_progress, list_backfill_problems
from agent.backfill.request import (
    BackfillRequest,
    request_backfill_by_accessions,
    request_backfill_by_dates,
)
from agent.daemon.listeners import create_intake
from dicom_bridge.query_retrieve.client import QUERY_SYNTAXES, STUDY_ROOT_FIND, STUDY_ROOT_RETRIEVE
from tests.support.daemons import densa_in_process, eventually
from tests.support.images import another, study


class FaultyArchive:
    """It holds one study of two series, and hangs up on each request that ``fails``."""

    def __init__(self):
        self.images = [another(each, "own series") for each in study(StudyDate="20240305")[:2]]
        self.fails, self.sends = lambda request: False, True

    def find(self, event):
        request = event.identifier
        if self.fails(request):
            event.assoc.abort()
        elif request.get("AccessionNumber") in (None, "", "ACC1"):
            for image in self.images[: 2 if request.QueryRetrieveLevel == "SERIES" else 1]:
                match = Dataset()
                for keyword in set(request.dir()) & set(image.dir()):
                    match[keyword] = image[keyword]
                yield 0xFF00, match

    def get(self, event):
        series = event.identifier.get("SeriesInstanceUID")
        if self.fails(event.identifier):
            event.assoc.abort()
            return
        images = [each for each in self.images if series in (None, each.SeriesInstanceUID)]
        yield len(images) if self.sends else 0
        yield from ((0xFF00, image) for image in images)


@pytest.fixture
def archive(site, monkeypatch):
    monkeypatch.setattr(fetcher, "_MAX_PAUSE_SECONDS", 0)
    node, archive = AE("FAULTY"), FaultyArchive()
    node.add_supported_context(STUDY_ROOT_FIND)
    node.add_supported_context(STUDY_ROOT_RETRIEVE["get"])
    node.add_supported_context(archive.images[0].SOPClassUID, scu_role=False, scp_role=True)
    handlers = [(evt.EVT_C_FIND, archive.find), (evt.EVT_C_GET, archive.get)]
    port = node.start_server(("127.0.0.1", 0), False, evt_handlers=handlers).server_address[1]
    values = {"pacs": f"FAULTY@127.0.0.1:{port}", "studies_per_minute": 60_000, "reserve_mb": 1}
    site.settings_file.change({f"backfill.{name}": value for name, value in values.items()})
    site.scratch.mkdir(exist_ok=True)
    yield archive
    node.shutdown()


def _finish(site):
    with create_intake(site) as intake:
        worker = fetcher.BackfillWorker(site, intake, QUERY_SYNTAXES, lambda: False)
        eventually(lambda: (worker.step(), backfill_progress(site).state == "done")[1])
    return backfill_progress(site)


def _fetch(site, *accessions):
    request_backfill_by_accessions(site, BackfillRequest(method="get"), accessions)
    return _finish(site)


def test_a_paused_backfill_does_nothing_until_it_is_resumed(site, archive):
    home = ("--detach", "--home", site.home)
    assert "nothing to pause" in densa_in_process("backfill", "--pause", *home, status=1).stderr
    request_backfill_by_accessions(site, BackfillRequest(method="get"), ["ACC1"])
    for _ in range(2):
        assert "It is paused" in densa_in_process("backfill", "--pause", *home).stdout
    with create_intake(site) as intake:
        assert not fetcher.BackfillWorker(site, intake, QUERY_SYNTAXES, lambda: False).step()
    assert (backfill_progress(site).queries_left, site.audit.count("backfill_paused")) == (1, 1)
    densa_in_process("backfill", "--resume", *home)
    assert _finish(site).fetched == 1


def test_a_query_that_is_never_answered_is_reported_and_holds_up_no_other(site, archive):
    archive.fails = lambda request: request.get("AccessionNumber") == "POISON"
    assert _fetch(site, "POISON", "ACC1").fetched == 1
    assert [each.partition(":")[0] for each in list_backfill_problems(site)] == ["POISON"]


def test_a_range_that_is_never_answered_is_asked_in_parts(site, archive):
    archive.fails = lambda request: request.get("StudyDate") == "20240301-20240331"
    request_backfill_by_dates(
        site, BackfillRequest(method="get"), date(2024, 3, 1), date(2024, 3, 31)
    )
    assert _finish(site).fetched == 1


def test_a_study_whose_series_cannot_be_listed_is_fetched_whole(site, archive):
    archive.fails = lambda request: request.QueryRetrieveLevel == "SERIES"
    assert (_fetch(site, "ACC1").fetched, site.spool.count()) == (1, 2)


def test_a_series_that_ends_the_association_does_not_cost_the_next(site, archive):
    first = min(each.SeriesInstanceUID for each in archive.images)
    archive.fails = lambda each: each.get("SeriesInstanceUID") == first and len(each) == 3
    assert (_fetch(site, "ACC1").failed, site.spool.count()) == (1, fetcher.MAX_RETRIEVE_ATTEMPTS)


def test_success_without_an_image_is_a_failure_also_for_a_known_study(site, archive):
    assert _fetch(site, "ACC1").fetched == 1
    archive.sends = False
    assert _fetch(site, "ACC1").failed == 1
    assert "nothing has arrived" in list_backfill_problems(site)[0]
