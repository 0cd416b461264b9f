"""A real Orthanc serves and sends synthetic views, volumes and slices."""

import pytest
from pydicom import uid

from enrollment.scopes import TokenScope
from tests.support.daemons import RunningSite, densa_json, eventually
from tests.support.images import another, slices, study, synthetic, today
from tests.support.pacs import DicomWebOrthanc, Orthanc

pytestmark = pytest.mark.slow

BTO = uid.BreastTomosynthesisImageStorage
SETTINGS = {
    "screening__synthetic_2d": True,
    "backfill__studies_per_minute": 60_000,
    "backfill__reserve_mb": 1,
}


def _volume(image):
    frames = {"NumberOfFrames": 3, "PixelData": image.PixelData * 3}
    return another(image, "volume", SOPClassUID=BTO, **frames)


@pytest.mark.parametrize("method", ["move", "get", "dicomweb"])
def test_a_backfill_fetches_synthetic_views_and_keeps_no_slice(method, tmp_path):
    both, only_volume, sliced = (
        study(name, StudyDate="20240305")[0] for name in ("BOTH", "VOLUME", "SLICED")
    )
    view = synthetic(both, SOPClassUID=BTO, NumberOfFrames=1)
    is_web = method == "dicomweb"
    orthanc = (DicomWebOrthanc if is_web else Orthanc)(tmp_path / "orthanc")
    peers = {"backfill__pacs": orthanc.address, "dicom__pacs": ["ORTHANC@127.0.0.1"]}
    with orthanc, RunningSite(tmp_path / "home", **peers, **SETTINGS) as running:
        orthanc.introduce(running)
        orthanc.upload([view, _volume(both), _volume(only_volume), *slices(sliced, 3)])
        orthanc.upload(slices(both, 17, SOPClassUID=BTO, NumberOfFrames=1))
        options = ("--from", "2024-03-01", "--to", "2024-03-31", "--home", running.home)
        done = densa_json("backfill", *options, *(() if is_web else ("--method", method)))
        eventually(lambda: not running.site.spool.count())
    assert (done["fetched"], done["nothing_usable"], done["problems"]) == (2, 1, [])
    (stored,) = running.site.catalogue.of_study(both.StudyInstanceUID)
    assert stored.header.sop_instance_uid == view.SOPInstanceUID
    assert running.site.catalogue.count_by_reason() == {None: 1, "tomosynthesis": 3}


def test_slices_by_stow_rs_get_no_density(bundle, tmp_path):
    """The first slices of the four views come in a request of their own."""
    volumes = [slices(image, 3, Manufacturer="FUJIFILM Corporation") for image in today()]
    first, *later = zip(*volumes, strict=True)
    study_uid = first[0].StudyInstanceUID
    running = RunningSite(tmp_path / "home", dicom__quiet_seconds=8, **SETTINGS)
    running.serve_model(bundle)
    with DicomWebOrthanc(tmp_path / "orthanc") as orthanc, running:
        site = running.site
        target = "ACC1", site.settings.stow_url, site.tokens.create("pacs", [TokenScope.STORE])
        orthanc.upload(first)
        assert orthanc.send(*target).is_success
        eventually(lambda: len(site.catalogue.of_study(study_uid)) == 4)
        assert running.http.get(f"/v1/studies/{study_uid}").json()["status"] == "pending"
        orthanc.upload(each for layer in later for each in layer)
        assert orthanc.send(*target).is_success
        result = running.result(study_uid)
    assert (result["revision"], result["density"], len(result["images"])) == (1, None, 12)
    assert "(S-View)" in result["detail"]
