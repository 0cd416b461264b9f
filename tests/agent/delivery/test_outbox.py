"""What goes to PACS and what does not, and what the objects say."""

from datetime import UTC, date, datetime, timedelta

import highdicom
import pytest
from pydicom import uid
from pydicom.sr.codedict import codes

from agent.delivery.patient_names import delete_expired_identities
from birads.errors import DensaError
from dicom_bridge.results import measurement_report, report_content
from tests.support.images import study, today
from tests.support.in_process_site import InProcessSite, mock_pacs
from tests.support.pacs import faults


def _states(local_site, images):
    return [entry.state for entry in local_site.site.outbox.entries(images[0].StudyInstanceUID)]


def _findings(dataset):
    groups = highdicom.sr.Comprehensive3DSR.from_dataset(dataset).content
    return {
        group.tracking_identifier: (
            [each.value for each in group.get_qualitative_evaluations(report_content.COMPOSITION)],
            len(group.source_images),
        )
        for group in groups.get_image_measurement_groups()
    }


def test_the_codes_are_those_of_the_standard():
    assert set(report_content.CATEGORIES.values()) == set(codes.CID6000.concepts.values())
    assert [*report_content.CATEGORIES.values()][2] == codes.SCT.HeterogeneouslyDense
    assert set(measurement_report.SIDES.values()) < set(codes.CID244.concepts.values())
    assert (measurement_report.SIDES["left"], measurement_report.SIDES["right"]) == (
        codes.SCT.Left,
        codes.SCT.Right,
    )


def test_the_report_gives_each_breast_and_the_study_with_their_evidence(local_site, pacs):
    images = today(density="a")[:2] + today(density="d")[3:]
    result = local_site.take(images)
    local_site.deliver()
    left, right = (result.breasts[side].density for side in ("left", "right"))
    assert left < right
    assert _findings(pacs[0]) == {
        "Study": ([report_content.CATEGORIES[right]], 3),
        "Left breast": ([report_content.CATEGORIES[left]], 2),
        "Right breast": ([report_content.CATEGORIES[right]], 1),
    }
    (series,) = pacs[0].CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence
    cited = {each.ReferencedSOPInstanceUID for each in series.ReferencedSOPSequence}
    assert cited == {image.SOPInstanceUID for image in images}
    assert (pacs[0].VerificationFlag, result.notice in str(pacs[0].to_json())) == (
        "UNVERIFIED",
        True,
    )


def test_not_assessed_goes_with_its_reason_and_no_category(local_site, pacs, tmp_path):
    local_site.site.settings_file.change({"results.report": "comprehensive"})
    local_site.take(today(BreastImplantPresent="YES"))
    local_site.deliver()
    assert pacs[0].SOPClassUID == uid.ComprehensiveSRStorage
    assert "implant that was not displaced" in pacs[0].to_json()
    assert report_content.COMPOSITION.value not in pacs[0].to_json()
    assert [faults(each, tmp_path) for each in pacs] == [[], []]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("stated", "name"),
    [
        ("ISO_IR 192", "Łęcka^Żaneta"),
        ("ISO IR 192", "Łęcka^Żaneta"),
        ("ISO_IR 144", "Иванова^Анна"),
        (["", "ISO 2022 IR 87"], "Yamada^Hanako=山田^花子"),
        (None, "Müller^Jördis"),
    ],
)
def test_names_arrive_as_written_and_dirty_values_are_blanked(
    local_site, pacs, stated, name, tmp_path
):
    dirty = {"PatientBirthDate": "00000000", "PatientSex": "female", "AccessionNumber": None}
    local_site.take(today(SpecificCharacterSet=stated, PatientName=name, **dirty)[:1])
    local_site.deliver()
    assert [(each.PatientName, each.PatientBirthDate) for each in pacs] == [(name, "")] * 2
    assert [faults(each, tmp_path) for each in pacs] == [[], []]


@pytest.mark.filterwarnings("ignore")
def test_uids_that_break_the_rules_are_repeated_as_they_are(local_site, pacs):
    images = today(StudyInstanceUID="1.02.x", SeriesInstanceUID=None, PatientID="A\\B")[:1]
    local_site.take(images)
    local_site.deliver()
    assert [each.StudyInstanceUID for each in pacs] == ["1.02.x"] * 2


def test_nothing_is_sent_or_named_until_the_site_switches_it_on(local_site):
    images = today()
    local_site.take(images)
    assert (_states(local_site, images), local_site.site.db.rows("SELECT * FROM identities")) == (
        [],
        [],
    )
    with mock_pacs() as pacs:
        local_site.site.settings_file.change(
            {"results.pacs": pacs.address, "results.report": "off"}
        )
        assert local_site.take(images).revision == 1
        local_site.deliver()
    assert [each.Modality for each in pacs] == ["OT"]


def test_only_a_promoted_model_sends(site, decoders, bundle, pacs, tmp_path):
    local_site, images = InProcessSite(site, decoders, tmp_path / "in"), today()
    local_site.take(images)
    local_site.deliver()
    local_site.serve(bundle)
    assert local_site.take(images).status == "assessed"
    site.models.roll_back()
    local_site.deliver()
    assert (pacs, _states(local_site, images)) == ([], ["held"] * 4)


@pytest.mark.parametrize(("days", "objects"), [(7, 2), (8, 0)])
def test_a_study_is_old_after_seven_days(local_site, pacs, days, objects):
    result = local_site.take(study(StudyDate=f"{date.today() - timedelta(days):%Y%m%d}")[:1])
    local_site.deliver()
    assert (result.status, len(pacs)) == ("assessed", objects)


def test_other_examinations_and_mixed_patients_get_nothing(local_site, pacs):
    local_site.take(today("CT", SOPClassUID=uid.CTImageStorage))
    assert local_site.take(today()[:2] + today(PatientID="OTHER")[2:]).reason == "patient_mismatch"
    local_site.deliver()
    assert pacs == []


def test_a_second_patient_withdraws_a_result_and_a_correction_sends_it_to_her(
    local_site, pacs, tmp_path
):
    corrected = today(PatientID="RIGHT", PatientName="Right^Patient")
    for images in (today(), corrected[:1], corrected[1:]):
        local_site.take(images)
        local_site.deliver()
    assert [each.PatientID for each in pacs[::2]] == ["ACC1", "ACC1", "RIGHT"]
    assert [bool(_findings(each)["Study"][0]) for each in pacs[::2]] == [True, False, True]
    assert [faults(each, tmp_path) for each in pacs[2:]] == [[]] * 4


def test_a_study_whose_images_have_moved_away_is_withdrawn(local_site, pacs, tmp_path):
    for images in (today(), today(StudyInstanceUID="1.2.3", PatientID="RIGHT")):
        local_site.take(images)
        local_site.deliver()
    (withdrawal,) = [each for each in pacs if "PredecessorDocumentsSequence" in each]
    assert (withdrawal.PatientID, _findings(withdrawal)) == ("ACC1", {"Study": ([], 0)})
    assert [faults(each, tmp_path) for each in pacs] == [[]] * 6


def test_a_revision_is_marked_in_the_pixels(local_site, pacs):
    for image in today()[:2]:
        local_site.take([image])
        local_site.deliver()
    first, second = (each.pixel_array[115:175].mean() for each in pacs[1::2])
    assert first < 5 < 150 < second


@pytest.mark.parametrize("answer", [None, 0xA700])
def test_a_retry_offers_the_same_object(local_site, pacs, answer):
    local_site.take(images := today())
    pacs.answer = answer
    with pytest.raises(DensaError, match="MOCKPACS"):
        local_site.deliver()
    assert "sent" not in _states(local_site, images)
    pacs.answer = 0
    local_site.deliver()
    assert (pacs[0] == pacs[-2], _states(local_site, images)) == (True, ["sent"] * 2)


def test_a_refused_class_does_not_hold_up_the_summary_and_the_setting_corrects_it(local_site):
    with mock_pacs(without=[uid.Comprehensive3DSRStorage]) as pacs:
        local_site.site.settings_file.change({"results.pacs": pacs.address})
        local_site.take(today())
        with pytest.raises(DensaError, match="Comprehensive 3D SR"):
            local_site.deliver()
        local_site.site.settings_file.change({"results.report": "comprehensive"})
        local_site.deliver()
    assert [each.Modality for each in pacs] == ["OT", "SR"]


def test_a_name_is_forgotten_after_its_time(local_site, pacs):
    local_site.take(images := today(PatientName="Planted^Name"))
    for days, is_kept in ((29, True), (31, False)):
        then = datetime.now(UTC) - timedelta(days)
        local_site.site.db.execute("UPDATE identities SET kept_at = ?", [then.isoformat()])
        delete_expired_identities(local_site.site)
        stored = b"".join(path.read_bytes() for path in local_site.site.home.glob("densa.db*"))
        assert (b"Planted" in stored) == is_kept
    local_site.deliver()
    assert (pacs, _states(local_site, images)) == ([], ["held"] * 2)
    local_site.take(images)
    local_site.deliver()
    assert len(pacs) == 2
