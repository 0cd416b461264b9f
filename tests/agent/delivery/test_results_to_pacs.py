"""Results on their way to a real Orthanc."""

import pytest
from pydicom import uid

from tests.support.daemons import RunningSite, densa_in_process, densa_json, eventually
from tests.support.images import another, save, study, today
from tests.support.pacs import Orthanc, faults

_ROUTE = """function OnStoredInstance(id, tags)
    if tags['StudyDescription'] == 'ROUTED' then SendToModality(id, 'densa') end
end"""


@pytest.fixture(scope="module")
def pacs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("orthanc")
    (folder / "route.lua").write_text(_ROUTE)
    with Orthanc(folder, LuaScripts=[str(folder / "route.lua")]) as orthanc:
        yield orthanc


@pytest.fixture(scope="module")
def running(tmp_path_factory, pacs, bundle):
    peers = ["ORTHANC@127.0.0.1", "PACS@127.0.0.1"]
    home = tmp_path_factory.mktemp("site") / "home"
    with RunningSite(home, results__pacs=pacs.address, dicom__pacs=peers) as site:
        site.serve_model(bundle)
        pacs.introduce(site)
        yield site


def _deliveries(running, accession):
    (traced,) = densa_json("trace", accession, "--home", running.home)
    return [(each["revision"], each["state"]) for each in traced["deliveries"]]


def test_orthanc_routes_a_study_stores_both_results_and_routes_them_back(running, pacs, tmp_path):
    images = today("ROUTED", StudyDescription="ROUTED")
    running.site.settings_file.change({"dicom.old_after_days": 0})
    pacs.upload(images)
    study_uid = images[0].StudyInstanceUID
    eventually(lambda: len(running.site.catalogue.of_study(study_uid)) >= 6)
    eventually(lambda: sum(each["used"] for each in running.result(study_uid)["images"]) == 4)
    result = running.result(study_uid)
    objects = pacs.results("ROUTED", 2 * result["revision"])
    assert {each.SOPClassUID for each in objects} == {
        uid.Comprehensive3DSRStorage,
        uid.SecondaryCaptureImageStorage,
    }
    for each in objects:
        assert (each.StudyInstanceUID, each.PatientName) == (study_uid, images[0].PatientName)
        assert faults(each, tmp_path) == []
    eventually(lambda: len(running.site.catalogue.of_study(study_uid)) == 4 + len(objects))
    told = densa_in_process("trace", "ROUTED", "--home", running.home).stdout
    assert told.count("own_result") == told.count("  sent") == len(objects)
    assert told.count("ORTHANC@127.0.0.1") == 4 + len(objects)
    assert f"density {result['density']} from 4 images" in told
    assert running.result(study_uid) == result
    assert len(running.site.audit.entries("result_sent")) >= len(objects)


def test_a_late_image_replaces_the_result_and_a_raw_one_or_a_resend_does_not(
    running, pacs, tmp_path
):
    images = today("LATE")
    paths, study_uid = save(images, tmp_path), images[0].StudyInstanceUID
    running.send(paths[:1])
    pacs.results("LATE", 2)
    running.send(paths[3:])
    first, second, _, summary = pacs.results("LATE", 4)
    (series,) = second.PredecessorDocumentsSequence[0].ReferencedSeriesSequence
    assert series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == first.SOPInstanceUID
    assert "REVISED" in summary.SeriesDescription
    assert faults(second, tmp_path) + faults(summary, tmp_path) == []

    raw = another(images[0], "raw", PresentationIntentType="FOR PROCESSING")
    running.send([paths[0], *save([raw], tmp_path)])
    assert len(running.result(study_uid, 3)["images"]) == 3
    eventually(lambda: _deliveries(running, "LATE") == [(1, "sent")] * 2 + [(2, "sent")] * 2)


@pytest.mark.slow
def test_after_an_outage_and_a_crash_only_the_latest_revision_goes(running, pacs, tmp_path):
    images = today("OUTAGE")
    paths, study_uid = save(images, tmp_path), images[0].StudyInstanceUID
    pacs.stop()
    for revision in (1, 2):
        running.send([paths[revision]])
        running.result(study_uid, revision)
    eventually(running.site.outbox.last_failure)
    assert "cannot be reached" in densa_in_process("status", "--home", running.home).stdout
    running.process.kill()
    running.process.wait()
    running.start()
    pacs.start()
    report, summary = pacs.results("OUTAGE", 2)
    assert "PredecessorDocumentsSequence" not in report
    assert "REVISED" not in summary.SeriesDescription
    expected = [(1, "superseded")] * 2 + [(2, "sent")] * 2
    eventually(lambda: _deliveries(running, "OUTAGE") == expected)
    assert len(pacs.results("OUTAGE", 2)) == 2


def test_an_old_study_is_scored_and_neither_sent_nor_named(running, pacs, tmp_path):
    images = study("OLD", PatientName="Planted^Prior")
    running.send(save(images, tmp_path))
    assert running.result(images[0].StudyInstanceUID)["status"] == "assessed"
    assert "dicom.old_after_days" in densa_in_process("trace", "OLD", "--home", running.home).stdout
    assert _deliveries(running, "OLD") == [(1, "held")] * 2
    assert b"Planted" not in b"".join(path.read_bytes() for path in running.home.glob("densa.db*"))


def test_a_real_mammogram_with_a_dirty_header_gives_valid_objects(
    running, pacs, test_data, tmp_path
):
    import pydicom

    path = test_data / "dicom/ge-mlo-jpeg-lossless.dcm"
    running.site.settings_file.change({"dicom.old_after_days": 100_000})
    running.send([path])
    query = {"StudyInstanceUID": pydicom.dcmread(path).StudyInstanceUID}
    eventually(lambda: len(pacs.objects(**query)) == 2)
    running.site.settings_file.change({"dicom.old_after_days": 7})
    assert [faults(each, tmp_path) for each in pacs.objects(**query)] == [[], []]
