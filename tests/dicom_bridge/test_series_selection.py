"""Which series a backfill retrieves, from what an archive says of their images."""

import pytest
from pydicom import uid
from pydicom.dataset import Dataset

from dicom_bridge.query_retrieve.series_selection import image_return_keys, select_series

MG = uid.DigitalMammographyXRayImageStorageForPresentation
BTO = uid.BreastTomosynthesisImageStorage


def _match(sop_class, frames=None):
    match = Dataset()
    match.SOPClassUID, match.NumberOfFrames = sop_class, frames
    return match


SERIES = {
    "2d": [_match(MG)],
    "synthetic": [_match(BTO, 1)] * 4,
    "volume": [_match(BTO, 60)],
    "both": [_match(BTO, 60), _match(BTO, 1)],
    "slices": [_match(BTO, 1)] * 17,
    "unstated": [_match(BTO)],
    "unstated_slices": [_match(BTO)] * 17,
    "projections": [_match(uid.BreastProjectionXRayImageStorageForProcessing, 1)],
    "classless": [_match("")],
    "unlisted": [],
}


@pytest.mark.parametrize(
    ("listed", "classes", "chosen"),
    [
        ("2d synthetic volume both slices projections", [MG, BTO], "2d synthetic both"),
        ("2d synthetic volume unstated", [MG], "2d"),
        ("volume slices unstated_slices", [MG, BTO], ""),
        ("2d unstated", [MG, BTO], "2d"),
        ("unstated volume projections", [MG, BTO], "unstated"),
        ("classless unlisted", [MG, BTO], "classless unlisted"),
    ],
)
def test_the_series_that_are_retrieved(listed, classes, chosen):
    images = {name: SERIES[name] for name in listed.split()}
    assert select_series(images, classes) == chosen.split()


def test_frames_are_asked_for_only_if_tomosynthesis_objects_can_be_eligible():
    assert "NumberOfFrames" not in image_return_keys([MG])
    assert "NumberOfFrames" in image_return_keys([MG, BTO])
