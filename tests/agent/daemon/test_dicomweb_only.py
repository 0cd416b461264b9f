"""A site with C-STORE switched off, beside a real Orthanc that speaks only DICOMweb."""

from itertools import islice

import pytest

from agent.health.checklist import go_live_checklist
from agent.health.doctor.peer_checks import check_pacs
from agent.health.status import read_site_status
from agent.home.site import Site
from enrollment.scopes import TokenScope
from tests.support.daemons import RunningSite, densa_in_process, densa_json, eventually, is_open
from tests.support.dicomweb import RELATED, multipart
from tests.support.images import another, copies, study, today
from tests.support.pacs import DicomWebOrthanc


def test_init_sets_an_archive_up_and_says_what_is_missing(tmp_path):
    home, url = tmp_path / "home", "https://pacs.invalid/dicom-web"
    init = ("init", "--site", "web", "--home", home)
    for wrong in (("--dicomweb", "A@host:1"), ("--no-c-store", "--pacs", "A@host")):
        densa_in_process(*init, *wrong, status=2)
    options = ("--dicomweb", url, "--dicomweb-token-file", tmp_path / "token", "--no-c-store")
    assert "--scope store" in densa_in_process(*init, *options).stdout
    site = Site(home)
    assert (site.settings.archive_urls, site.settings.dicom.enabled) == ([url, url], False)
    assert "--scope store" in go_live_checklist(site, read_site_status(site))[0].how
    # These two come first, and the check goes no further, so nothing is called.
    token, port = (each.text for each in islice(check_pacs(site), 2))
    assert "no token may store" in token
    assert "only this host" in port
    assert site.settings.dicomweb.token_file == tmp_path / "token"


@pytest.mark.slow
def test_orthanc_sends_a_study_stores_its_result_and_serves_a_backfill(tmp_path, bundle):
    orthanc = DicomWebOrthanc(tmp_path / "orthanc", LimitFindResults=5)
    running = RunningSite(
        tmp_path / "home",
        dicom__enabled=False,
        results__pacs=orthanc.address,
        backfill__pacs=orthanc.address,
        backfill__studies_per_minute=60_000,
        backfill__reserve_mb=1,
    )
    site, home, live = running.site, ("--home", running.home), today("LIVE")
    running.serve_model(bundle)
    with orthanc, running:
        url, token = site.settings.stow_url, site.tokens.create("orthanc", [TokenScope.STORE])
        orthanc.upload(live)
        assert orthanc.send("LIVE", url, "wrong").is_error
        assert orthanc.send("LIVE", url, token).json()["InstancesCount"] == "4"
        assert running.result(live[0].StudyInstanceUID)["status"] == "assessed"
        assert {each.PatientID for each in orthanc.results("LIVE", 2)} == {live[0].PatientID}
        eventually(lambda: site.outbox.count()["sent"] == 2)
        (trace,) = densa_json("trace", "LIVE", *home)
        assert {each["sender"] for each in trace["images"]} == {"token orthanc@127.0.0.1"}

        image = study()[0]
        orthanc.upload(copies(image, 8, "SAME", StudyDate="20240305", StudyTime="090000"))
        orthanc.upload(copies(image, 5, "DAY", StudyDate=lambda number: f"2024031{number}"))
        orthanc.upload(another(each, "own") for each in study("WHOLE", StudyDate="20240320"))
        orthanc.upload(copies(image, 1, "CT", StudyDate="20240306", Modality="CT"))
        done = densa_json("backfill", "--from", "2024-03-01", "--to", "2024-03-31", *home)
        assert (done["fetched"], done["problems"]) == (14, [])
        eventually(lambda: site.catalogue.count_by_reason() == {None: 4 + 17})

        densa_in_process("erase", live[0].PatientID, "--yes", *home)
        assert orthanc.send("LIVE", url, token).is_success
        eventually(lambda: not site.spool.count())
        assert site.catalogue.count_by_reason() == {None: 17}

        running.http.post("/dicomweb/studies", content=multipart([b"x"]), headers=RELATED)
        eventually(lambda: "not a DICOM file" in densa_in_process("status", *home).stdout)
        status = densa_json("status", *home)
        assert (status["dicom"], status["dicomweb"]) == (None, url)
        assert [each["code"] for each in status["problems"]] == ["model_not_passed"]
        assert [each["name"] for each in status["ports"]] == ["HTTP"]
        assert not is_open(running.dicom_port)
        assert running.http.get("/readyz").is_success
        findings = [
            each for each in densa_json("doctor", *home) if each["check"] in ("pacs", "ports")
        ]
        assert [each["state"] for each in findings] == ["ok", "ok"]
    log = running.log.read_text()
    assert [
        each for each in (token, "LIVE", live[0].StudyInstanceUID, "ERROR") if each in log
    ] == []
