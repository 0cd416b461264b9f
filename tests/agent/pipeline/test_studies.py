"""A study as its images come, change and move."""

import pytest
from pydicom import uid

from agent.pipeline.ingest import import_files
from birads.density import Density
from birads.split import Split
from dicom_bridge.read import decode_file
from tests.support.images import another, save, study
from tests.support.ris import label


def _trained(site):
    return [example for split in Split for example in site.cohorts.select(split)]


def test_a_resend_makes_no_revision_and_changed_content_does(local_site):
    first = local_site.take(study(density="a"))
    assert local_site.take(study(density="a")) == first
    changed = local_site.take(study(density="d"))
    assert (changed.revision, len(changed.images), changed.density > first.density) == (2, 4, True)
    assert {
        each.version for each in local_site.site.catalogue.of_study(first.study_instance_uid)
    } == {2}


def test_one_breast_and_a_repeated_view(local_site):
    images = study()[:2]
    result = local_site.take([*images, another(images[0], "repeat")])
    assert (list(result.breasts), [each.used for each in result.images]) == (["left"], [True] * 3)


def test_a_damaged_resend_does_not_replace_a_good_image(local_site):
    first = local_site.take(study())
    assert local_site.take(study(PixelData=None)) == first


def test_two_patients_in_one_study_are_neither_assessed_nor_trained_on(local_site):
    label(local_site.site, {"ACC1": Density.B})
    assert local_site.take(study()[:3] + study(PatientID="OTHER")[3:]).reason == "patient_mismatch"
    assert _trained(local_site.site) == []
    assert local_site.take(study()[3:]).status == "assessed"
    assert len(_trained(local_site.site)) == 4


@pytest.mark.parametrize("new_uids", [False, True])
def test_a_study_corrected_to_another_patient_is_hers_alone(local_site, new_uids):
    label(local_site.site, {"ACC1": Density.B})
    local_site.take(study())
    (before,) = {example.patient for example in _trained(local_site.site)}
    corrected = study(PatientID="RIGHT")
    result = local_site.take(
        [another(each, "new") for each in corrected] if new_uids else corrected
    )
    assert (result.status, result.revision, len(result.images)) == ("assessed", 2, 4)
    (after,) = {example.patient for example in _trained(local_site.site)}
    assert after != before
    assert len(list(local_site.site.home.glob("pictures/*/*.png"))) == 4


def test_four_usable_views_complete_a_study_and_anything_less_waits(site, decoders, tmp_path):
    images = study()
    raw = another(images[3], "raw", SOPClassUID=uid.DigitalMammographyXRayImageStorageForProcessing)
    for batch, is_due in (([*images[:3], raw], False), (images[3:], True)):
        list(import_files(site, decoders, save(batch, tmp_path / "in")))
        assert (site.queue.count("assess"), bool(site.queue.next("assess"))) == (1, is_due)


def test_copies_from_before_a_correction_do_not_undo_it(local_site):
    local_site.take(study())
    corrected = local_site.take([another(each, "new") for each in study(PatientID="RIGHT")])
    assert local_site.take(study()) == corrected


def test_a_correction_may_change_the_sex_and_may_first_come_damaged(local_site):
    local_site.take(study())
    corrected = [another(each, "new") for each in study(PatientID="RIGHT", PatientSex="O")]
    damaged = another(study(PatientID="RIGHT", PixelData=None)[0], "new")
    assert local_site.take([damaged]).reason == "patient_mismatch"
    result = local_site.take(corrected)
    assert (result.status, len(result.images)) == ("assessed", 4)


@pytest.mark.filterwarnings("ignore")
def test_a_copy_that_ends_inside_its_header_does_not_replace_a_good_image(local_site, tmp_path):
    first = local_site.take(images := study())
    (path,) = save(images[:1], tmp_path / "cut")
    whole, reasons = path.read_bytes(), set()
    for size in range(whole.index(b"\xe0\x7f\x10\x00")):
        path.write_bytes(whole[:size])
        decoded = decode_file(path)
        reasons.add(decoded.reason)
        assert not (decoded.header and local_site.site.images.add(decoded, print)), size
    assert reasons == {"unreadable", "missing_uid", "undecodable"}
    assert local_site.take(images[1:]) == first
