"""Each vendor's marking of a synthetic 2D view, and what a one-frame object's groups hold."""

import numpy as np
import pytest
from pydicom import uid
from pydicom.dataset import Dataset

from birads.screening import EligibilitySettings
from dicom_bridge.read import decode_file, read_and_check_header
from tests.support.images import GENERATED_2D, save, study

ADMITTED = EligibilitySettings(synthetic_2d=True)
MG = uid.DigitalMammographyXRayImageStorageForPresentation
BTO = uid.BreastTomosynthesisImageStorage
FUJIFILM = {"ManufacturerModelName": "FDR-3000AWS"}
GROUPS = ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence")


def _typed(values):
    return {"ImageType": f"DERIVED PRIMARY {values}".split()}


def _group(**macros):
    group = Dataset()
    for macro, attributes in macros.items():
        setattr(group, macro, [item := Dataset()])
        item.update(attributes)
    return [group]


def _screen(folder, settings=ADMITTED, **attributes):
    return read_and_check_header(save(study(**attributes)[:1], folder)[0], settings)


@pytest.mark.parametrize("sop_class", [MG, BTO])
@pytest.mark.parametrize(
    "marks",
    [
        {"ImageType": GENERATED_2D},
        _typed("TOMO_2D LEFT INSIGHT_2D"),
        _typed("TOMO_2D LEFT"),
        _typed("") | FUJIFILM,
        _typed("") | {"SeriesDescription": "L_CC_S-View"},
    ],
)
def test_a_vendors_synthetic_view(sop_class, marks, tmp_path):
    image = _screen(tmp_path, SOPClassUID=sop_class, NumberOfFrames=1, **marks)
    assert (image.reason, image.header.acquisition.kind) == (None, "synthetic_2d")
    refused = _screen(tmp_path, EligibilitySettings(), SOPClassUID=sop_class, **marks)
    assert refused.reason == "synthetic_2d"


@pytest.mark.parametrize(
    "marks",
    [
        _typed("TOMOSYNTHESIS MAX_IP") | {"SOPClassUID": BTO},
        _typed("TOMOSYNTHESIS NONE") | FUJIFILM,
        _typed("TOMOSYNTHESIS") | FUJIFILM,
        _typed("VOLUME NONE"),
        _typed("TOMOSYNTHESIS NONE") | {"SeriesDescription": "Tomo + C-View"},
        _typed("TOMO_PROJ") | {"SeriesDescription": "Tomo + C-View"},
        _typed("TOMO LEFT") | {"SOPClassUID": uid.CTImageStorage},
        {"ImageType": GENERATED_2D, "NumberOfFrames": 2},
        _typed("")
        | FUJIFILM
        | {
            GROUPS[1]: _group(
                XRay3DFrameTypeSequence={"FrameType": ["DERIVED", "PRIMARY", "VOLUME", "NONE"]}
            )
        },
    ],
)
def test_what_says_that_it_is_a_slice_is_never_admitted(marks, tmp_path):
    assert _screen(tmp_path, **marks).reason == "tomosynthesis"


@pytest.mark.parametrize("groups", GROUPS)
def test_a_one_frame_object_is_read_from_its_groups(groups, tmp_path):
    """Its pixels are stored upside down and at half their values, so every group is needed."""
    (plain,) = save(study()[:1], tmp_path)
    absent = dict.fromkeys(("ImageLaterality", "WindowCenter", "WindowWidth"))
    image = study(SOPClassUID=BTO, NumberOfFrames=1, **_typed("") | absent)[0]
    image.PixelData = (image.pixel_array[::-1] // 2).tobytes()
    macros = _group(
        FrameAnatomySequence={"FrameLaterality": "L"},
        XRay3DFrameTypeSequence={"FrameType": GENERATED_2D},
        PixelValueTransformationSequence={"RescaleSlope": 2, "RescaleIntercept": 0},
        FrameVOILUTSequence={"WindowCenter": 2048, "WindowWidth": 4096},
        PlaneOrientationSequence={"ImageOrientationPatient": [0, -1, 0, 0.8, 0, 0.6]},
    )
    setattr(image, groups, macros)
    decoded = decode_file(save([image], tmp_path)[0], screening=ADMITTED)
    found = decoded.header.acquisition
    assert (decoded.reason, found.laterality, found.kind) == (None, "L", "synthetic_2d")
    assert np.abs(decoded.picture.astype(int) - decode_file(plain).picture).max() <= 17


def test_groups_that_disagree_on_the_side(tmp_path):
    sides = {
        groups: _group(FrameAnatomySequence={"FrameLaterality": side})
        for groups, side in zip(GROUPS, "LR", strict=True)
    }
    assert _screen(tmp_path, ImageLaterality=None, **sides).reason == "unknown_laterality"


def test_a_spot_paddle_in_a_tomosynthesis_object(tmp_path):
    (group,) = _group(XRay3DAcquisitionSequence={"PaddleDescription": "10CM SPOT"})
    acquisitions = {"XRay3DAcquisitionSequence": group.XRay3DAcquisitionSequence}
    image = _screen(tmp_path, SOPClassUID=BTO, ImageType=GENERATED_2D, **acquisitions)
    assert image.reason == "spot_or_magnified"
