"""Backfills from a DICOMweb archive that caps its pages, is busy, or sends the wrong thing."""

from datetime import date

import pytest
from pydicom import uid

from agent.backfill import fetcher
from agent.backfill.progress import backfill_progress, list_backfill_problems
from agent.backfill.request import (
    BackfillRequest,
    request_backfill_by_accessions,
    request_backfill_by_dates,
)
from agent.daemon.listeners import create_intake
from agent.home.job_kinds import JobKind
from agent.pipeline.ingest import ingest_spooled
from birads.errors import InputError
from birads.reasons import Reason
from dicom_bridge.dicomweb import archive_session
from tests.support.daemons import eventually, free_port
from tests.support.dicomweb import DICOM_JSON, RELATED, encoded, mock_archive, multipart
from tests.support.images import another, copies, study

IMAGE = study(StudyDate="20240305")[0]
IMAGE.PixelData = bytes(2)


@pytest.fixture
def archive(site, monkeypatch):
    monkeypatch.setattr(fetcher, "_MAX_PAUSE_SECONDS", 0)
    monkeypatch.setattr(archive_session, "_paused_until", {})
    site.scratch.mkdir(exist_ok=True)
    with mock_archive() as archive:
        archive.images = [IMAGE]
        values = {"pacs": archive.url, "studies_per_minute": 60_000, "reserve_mb": 1}
        site.settings_file.change({"backfill": values})
        yield archive


def _work(site, until=lambda progress: progress.state == "done"):
    intake = create_intake(site, [uid.ExplicitVRLittleEndian])
    worker = fetcher.BackfillWorker(site, intake, (), lambda: False)
    eventually(lambda: (worker.step(), until(backfill_progress(site)))[1])
    assert not any(site.scratch.iterdir())
    return backfill_progress(site)


def _fetch(site, **options):
    request_backfill_by_accessions(site, BackfillRequest(), ["ACC1"])
    return _work(site, **options)


def _search(site, first, last):
    request = BackfillRequest(dry_run=True)
    request_backfill_by_dates(site, request, date(2024, 3, first), date(2024, 3, last))
    progress = _work(site)
    return progress.found, progress.incomplete_searches


def _on_retrieval(archive, answer):
    archive.answer = lambda request: not request.query and answer(request)


def _with_long_header(image):
    image = another(image, "long")
    image.private_block(0x0019, "VENDOR", create=True).add_new(1, "OB", bytes(1 << 20))
    return image


def test_a_day_is_listed_whole_from_capped_pages(site, archive):
    archive.images += [*copies(IMAGE, 6), *copies(IMAGE, 1, "LATER", StudyDate="20240401")]
    archive.page = 3
    assert _search(site, 5, 5) == (7, 0)
    assert [each.query["offset"] for each in archive.requests] == ["0", "3", "6", "7", "7"]


def test_an_archive_that_cannot_page_is_asked_in_parts(site, archive):
    archive.images += copies(IMAGE, 4, StudyDate=lambda number: f"2024031{number}")
    archive.page, archive.has_offset = 3, False
    assert _search(site, 1, 31) == (5, 0)


def test_only_series_that_can_be_assessed_are_fetched_and_as_they_are_stored(site, archive):
    archive.images += [
        another(IMAGE, "volume", SOPClassUID=uid.BreastProjectionXRayImageStorageForProcessing)
    ]
    assert _fetch(site).fetched == 1
    assert archive.requests[-1].headers["Accept"].endswith("transfer-syntax=*")
    assert [each.read_bytes() for each in site.spool.folder.iterdir()] == [encoded(IMAGE)]
    (arrival,) = site.spool.of_job(IMAGE.StudyInstanceUID).values()
    assert (arrival.sender, arrival.fetched) == (archive.url, True)


@pytest.mark.parametrize("refuses", [True, False])
def test_it_falls_back_to_uncompressed_images(site, archive, refuses):
    unsupported = another(IMAGE, "implicit")
    unsupported.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    answer = (406, {}, b"") if refuses else (200, RELATED, multipart([unsupported]))
    _on_retrieval(archive, lambda request: "*" in request.headers["Accept"] and answer)
    assert (_fetch(site).fetched, site.spool.count()) == (1, 1)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((200, RELATED, multipart(copies(IMAGE, 1))), "does not belong to the study"),
        ((200, RELATED, multipart([IMAGE])[:-20]), "lacks its closing boundary"),
        ((200, RELATED | {"Content-Length": "99"}, b""), "broke off"),
        ((200, {"Content-Type": "text/html"}, b"Sign in"), "no usable boundary"),
        ((204, {}, b""), "has sent no image"),
        ((403, {}, b""), "status 403"),
        ((404, {}, b""), "under only one patient"),
        ((200, RELATED, multipart([_with_long_header(IMAGE)])), "in its first MiB"),
    ],
    ids=range(8),
)
def test_what_was_not_asked_for_or_is_not_whole_is_never_filed(site, archive, answer, cause):
    _on_retrieval(archive, lambda _: answer)
    assert (_fetch(site).failed, site.spool.count()) == (1, 0)
    (problem,) = list_backfill_problems(site)
    assert cause in problem
    assert IMAGE.StudyInstanceUID not in problem


@pytest.mark.slow
def test_another_womans_image_in_a_response_gives_nobody_a_density(local_site, archive, decoders):
    site, (hers, stranger) = local_site.site, study(StudyDate="20240305")[:2]
    other_study = study("OTHER", "a")[0]
    before = local_site.take([other_study])
    owner = site.patients.of_study(other_study.StudyInstanceUID)
    stranger.PatientID = "STRANGER"
    moved = another(other_study, "moved", SOPInstanceUID=other_study.SOPInstanceUID)
    moved.PatientID = hers.PatientID
    _on_retrieval(archive, lambda _: (200, RELATED, multipart([hers, moved, stranger])))
    assert _fetch(site).failed == 1
    while site.spool.count():
        job = site.queue.next(JobKind.INGEST)
        ingest_spooled(site, decoders, job)
        site.queue.finish(job)
    local_site.assess()
    result = site.studies.latest_result(hers.StudyInstanceUID)
    assert (result.density, result.reason) == (None, Reason.PATIENT_MISMATCH)
    assert site.studies.latest_result(other_study.StudyInstanceUID) == before
    assert site.patients.of_study(other_study.StudyInstanceUID) == owner


def test_a_uid_cannot_lead_to_another_path(site, archive):
    archive.images = [another(IMAGE, "x")]
    with pytest.warns(UserWarning, match="Invalid value"):
        archive.images[0].StudyInstanceUID = ".."
    assert _fetch(site).failed == 1
    assert {each.path for each in archive.requests} == {"/v2/studies"}


@pytest.mark.parametrize("body", [b'["an ID"]', b"[{", b'[{"0020000D": 1}]'])
def test_unreadable_matches_hold_the_backfill_up_with_a_note(site, archive, body):
    archive.answer = lambda _: (200, DICOM_JSON, body)
    note = _fetch(site, until=lambda progress: progress.note).note
    assert "cannot be read" in note
    assert "ACC1" not in note


def test_a_busy_archive_costs_a_study_no_attempt(site, archive):
    busy = [(429, {"Retry-After": "0"}, b"")] * 12
    _on_retrieval(archive, lambda _: busy and busy.pop())
    assert (_fetch(site).fetched, busy) == (1, [])


def test_c_move_is_refused_without_the_listener(site):
    site.settings_file.change(
        {"dicom.enabled": False, "backfill.pacs": f"A@127.0.0.1:{free_port()}"}
    )
    restarted = type(site)(site.home)
    with pytest.raises(InputError, match=r"Set backfill\.method to get"):
        request_backfill_by_accessions(restarted, BackfillRequest(), ["ACC1"])
    request_backfill_by_accessions(restarted, BackfillRequest(method="get"), ["ACC1"])
