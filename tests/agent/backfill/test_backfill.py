"""Backfills from a real Orthanc that caps its answers, and from DCMTK's archive."""

import subprocess
import time
from datetime import datetime, timedelta

import pytest
from pydicom import uid

from agent.backfill.progress import backfill_progress
from tests.support.daemons import (
    RunningSite,
    densa,
    densa_json,
    eventually,
    free_port,
    is_open,
    system_peer,
)
from tests.support.images import another, copies, save, study
from tests.support.pacs import Orthanc

MARCH = ("--from", "2024-03-01", "--to", "2024-03-31")
FAST = {"backfill__studies_per_minute": 60_000, "backfill__reserve_mb": 1}


@pytest.fixture(scope="module")
def pacs(tmp_path_factory):
    """In March: 8 studies in the same second, 5 on other days, and one with six series."""
    image = study()[0]
    whole = [another(each, "own series") for each in study("WHOLE", StudyDate="20240320")]
    volume = another(whole[0], "volume", SOPClassUID=uid.BreastTomosynthesisImageStorage)
    with Orthanc(tmp_path_factory.mktemp("orthanc"), LimitFindResults=5) as orthanc:
        orthanc.upload(copies(image, 8, "SAME", StudyDate="20240305", StudyTime="090000.5"))
        orthanc.upload(copies(image, 5, "DAY", StudyDate=lambda number: f"2024031{number}"))
        orthanc.upload([*whole, volume, another(whole[0], "repeat")])
        orthanc.upload(copies(image, 1, "CT", StudyDate="20240306", Modality="CT"))
        orthanc.upload(copies(image, 1, "PLATE", StudyDate="20240401", DetectorType="STORAGE"))
        (mixed,) = copies(image, 1, "MIXED", StudyDate="20240501")
        orthanc.upload([mixed, another(mixed, "volume", SOPClassUID=volume.SOPClassUID)])
        yield orthanc


@pytest.fixture
def running(pacs, tmp_path):
    peers = ["ORTHANC@127.0.0.1"]
    home = tmp_path / "home"
    with RunningSite(home, backfill__pacs=pacs.address, dicom__pacs=peers, **FAST) as site:
        pacs.introduce(site)
        yield site


def _backfill(running, *arguments, **options):
    done = densa_json("backfill", *arguments, "--home", running.home, **options)
    eventually(lambda: not running.site.spool.count())
    return done


def _note(running):
    return backfill_progress(running.site).note or ""


@pytest.mark.slow
@pytest.mark.parametrize("method", ["move", "get"])
def test_a_date_range_is_fetched_whole_past_the_cap(running, method):
    estimate = _backfill(running, *MARCH, "--dry-run")
    assert (estimate["found"], estimate["fetched"], running.site.studies.count()) == (14, 0, 0)
    assert 0 < estimate["needed_bytes"] < estimate["room_bytes"]
    done = _backfill(running, *MARCH, "--method", method)
    assert (done["state"], done["fetched"], done["problems"]) == ("done", 14, [])
    assert running.site.catalogue.count_by_reason()[None] == 18
    assert running.site.disk_growth.bytes_per_day() == 0
    assert _backfill(running, *MARCH, "--dry-run")["known"] == 1


@pytest.mark.slow
def test_a_list_is_fetched_without_tomosynthesis_and_what_was_set_aside_is_refetched(
    running, tmp_path
):
    (tmp_path / "list.txt").write_text("MIXED0\r\n\r\nPLATE0\r\nABSENT\r\n")
    done = _backfill(running, "--accessions", tmp_path / "list.txt")
    assert (done["fetched"], done["problems"]) == (2, ["ABSENT: PACS has no such study."])
    assert running.site.catalogue.count_by_reason() == {None: 1, "computed_radiography": 1}
    told = densa("status", "--home", running.home).stdout
    assert "1 set aside: computed_radiography (to admit: screening.computed_radiography)" in told
    assert _backfill(running, "--refetch")["found"] == 0
    densa("config", "set", "screening.computed_radiography", "true", "--home", running.home)
    running.site.db.execute(
        "UPDATE images SET render_version = 1, content_hash = 'old' WHERE reason IS NULL"
    )
    assert _backfill(running, "--refetch")["fetched"] == 2
    assert running.site.catalogue.count_by_reason() == {None: 2}
    assert _backfill(running, "--refetch")["found"] == 0


@pytest.mark.slow
def test_it_keeps_to_its_hours_reserve_and_rate_and_resumes_after_a_crash(running):
    site, now = running.site, datetime.now()
    later = f"{now + timedelta(hours=2):%H:%M}-{now + timedelta(hours=3):%H:%M}"
    site.settings_file.change({"backfill.hours": later, "backfill.reserve_mb": 10**12})
    _backfill(running, *MARCH, "--detach")
    eventually(lambda: "backfill.hours" in _note(running))
    assert backfill_progress(site).found == 0
    assert "--cancel" in densa("backfill", "--refetch", "--home", running.home, status=1).stderr

    site.settings_file.change({"backfill.hours": "00:00-24:00"})
    eventually(lambda: "backfill.reserve_mb" in _note(running))
    assert (backfill_progress(site).found, site.studies.count()) == (14, 0)

    site.settings_file.change({"backfill.reserve_mb": 1, "backfill.studies_per_minute": 0.1})
    eventually(lambda: backfill_progress(site).fetched)
    time.sleep(1)
    running.process.kill()
    running.process.wait()
    assert backfill_progress(site).fetched == 1
    assert "densa serve" in densa("backfill", "--home", running.home, status=1).stderr
    site.settings_file.change({"backfill.studies_per_minute": 60_000})
    running.start()
    assert (_backfill(running)["fetched"], site.studies.count()) == (14, 14)


@pytest.mark.slow
def test_an_outage_and_a_wrong_destination_are_named(running, pacs, tmp_path):
    _backfill(running, *MARCH, "--detach", "--pacs", f"ORTHANC@127.0.0.1:{free_port()}")
    eventually(lambda: "cannot be reached" in _note(running))
    assert _backfill(running, "--cancel")["state"] == "cancelled"
    pacs.http.put(
        "/modalities/densa", json={"AET": "DENSA", "Host": "127.0.0.1", "Port": free_port()}
    )
    (tmp_path / "list.txt").write_text("DAY1\n")
    done = _backfill(running, "--accessions", tmp_path / "list.txt", status=1)
    assert "knows DENSA as a destination" in done["problems"][0]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["move", "get"])
def test_dcmtks_archive_serves_a_backfill_too(method, tmp_path):
    port, folder = free_port(), tmp_path / "archive"
    running = RunningSite(tmp_path / "home", backfill__pacs=f"QR@127.0.0.1:{port}", **FAST)
    paths = save(study(StudyDate="20240320", StudyID="1", StudyTime="0900"), folder)
    subprocess.run([system_peer("dcmqridx", "dcmtk"), folder, *paths], check=True)
    (tmp_path / "qr.cfg").write_text(
        f"NetworkTCPPort = {port}\nMaxPDUSize = 16384\nMaxAssociations = 4\n"
        f"HostTable BEGIN\ndensa = (DENSA, 127.0.0.1, {running.dicom_port})\nHostTable END\n"
        "VendorTable BEGIN\nVendorTable END\n"
        f"AETable BEGIN\nQR {folder} R (9, 1024mb) ANY\nAETable END\n"
    )
    command = [system_peer("dcmqrscp", "dcmtk"), "-c", tmp_path / "qr.cfg"]
    with running, subprocess.Popen(command, stderr=subprocess.DEVNULL) as archive:
        try:
            eventually(lambda: is_open(port))
            assert _backfill(running, *MARCH, "--method", method)["fetched"] == 1
        finally:
            archive.kill()
    assert running.site.catalogue.count_by_reason() == {None: 4}


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ((), 1, "--from, --accessions or --refetch"),
        (MARCH, 1, "backfill.pacs"),
        ((*MARCH, "--pacs", "PACS@localhost"), 2, "add the port"),
        (("--from", "2024-03-02", "--to", "2024-03-01"), 2, "not after --to"),
        ((*MARCH, "--refetch"), 2, "Give one of"),
    ],
)
def test_a_wrong_request_gets_its_remedy(site, arguments, status, cause):
    assert cause in densa("backfill", *arguments, "--home", site.home, status=status).stderr
