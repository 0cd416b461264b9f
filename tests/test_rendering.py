import subprocess

import cv2
import numpy as np
import pytest
from pydicom import uid
from pydicom.dataset import Dataset

from birads.breast import breast_mask
from birads.reasons import Reason
from dicom_bridge.read import read_file
from tests.support.images import save, study
from tests.support.running import system_peer

RAMP = np.tile(np.arange(0, 4096, 16, dtype=np.uint16), (256, 1))


def _table(values, first=0, bits=12):
    table = Dataset()
    table.add_new("LUTDescriptor", "US", [len(values), first, bits])
    table.add_new("LUTData", "OW", np.asarray(values, "<u2").tobytes())
    return table


def _ramp(folder, pixels=RAMP, photometric="MONOCHROME2", **attributes):
    image = study(**attributes)[0]
    image.set_pixel_data(pixels, photometric, 12)
    return save([image], folder)[0]


def _shown(path):
    return read_file(path).picture / 65535


SQUARES = _table(np.linspace(0, 1, 2000) ** 2 * 4095, first=1000)
NO_WINDOW = {"WindowCenter": None, "WindowWidth": None}
CASES = {
    "linear": ({"WindowCenter": 1500, "WindowWidth": 1000}, ["+Wi", "1"]),
    "sigmoid": ({"WindowWidth": 900, "VOILUTFunction": "SIGMOID"}, ["+Wi", "1"]),
    "table": ({"VOILUTSequence": [SQUARES]}, ["+Wl", "1"]),
    "inverse": ({"photometric": "MONOCHROME1", "WindowWidth": 2000}, ["+Wi", "1"]),
    "inverse with its shape": (
        {"photometric": "MONOCHROME1", "WindowWidth": 2000, "PresentationLUTShape": "INVERSE"},
        ["+Wi", "1"],
    ),
    "rescaled": ({"RescaleSlope": 2, "RescaleIntercept": -1000}, ["+Wi", "1"]),
    "modality table": ({"ModalityLUTSequence": [SQUARES]}, ["+Wi", "1"]),
    "signed": ({"pixels": RAMP.astype(np.int16) - 2048, "WindowCenter": -100}, ["+Wi", "1"]),
    "no window": (NO_WINDOW, ["+Wm"]),
}


@pytest.mark.parametrize("case", CASES)
def test_the_picture_is_the_one_that_dcmtk_shows(case, tmp_path):
    attributes, options = CASES[case]
    path, png = _ramp(tmp_path, **attributes), tmp_path / "dcmtk.png"
    subprocess.run([system_peer("dcmj2pnm", "dcmtk"), "+on2", *options, path, png], check=True)
    theirs = cv2.imread(str(png), cv2.IMREAD_UNCHANGED) / 65535
    assert np.ptp(theirs) > 0.9
    assert abs(_shown(path) - theirs).max() < 0.002


def test_padding_is_black_even_where_the_window_would_show_it_white(tmp_path):
    image = study()[0]
    image.set_pixel_data(RAMP, "MONOCHROME1", 12)
    image.add_new("PixelPaddingValue", "US", 0)
    image.add_new("PixelPaddingRangeLimit", "US", 32)
    (path,) = save([image], tmp_path)
    assert list(_shown(path)[0, :4].round(1)) == [0, 0, 0, 1]


def test_the_window_called_normal_is_chosen(tmp_path):
    path = _ramp(
        tmp_path,
        WindowCenter=[100, 2048],
        WindowWidth=[50, 4096],
        WindowCenterWidthExplanation=["HARDER", "NORMAL"],
    )
    assert _shown(path) == pytest.approx(RAMP / 4095, abs=1e-4)


def test_a_large_image_is_shrunk_to_1024_pixels(tmp_path):
    assert _shown(_ramp(tmp_path, np.tile(RAMP, (8, 6)))).shape == (1024, 768)


@pytest.mark.parametrize(
    ("program", "options"),
    [("dcmcjpeg", ["+e1"]), ("dcmcjpls", []), ("dcmcrle", []), ("dcmconv", ["+tb"])],
)
def test_lossless_syntaxes_give_the_same_picture(program, options, tmp_path):
    (plain,) = save(study()[:1], tmp_path)
    packed = tmp_path / "packed.dcm"
    subprocess.run([system_peer(program, "dcmtk"), *options, plain, packed], check=True)
    assert (read_file(packed).picture == read_file(plain).picture).all()


def test_jpeg_2000_gives_the_same_picture_and_a_cut_off_stream_gives_none(tmp_path):
    import imagecodecs
    from pydicom.encaps import encapsulate

    image = study()[0]
    (plain,) = save([image], tmp_path)
    stream = imagecodecs.jpeg2k_encode(image.pixel_array, codecformat="j2k", reversible=True)
    image.file_meta.TransferSyntaxUID = uid.JPEG2000Lossless
    readings = []
    for frame in (stream, stream[: len(stream) // 2]):
        image.PixelData = encapsulate([bytes(frame)])
        readings.append(read_file(save([image], tmp_path)[0]))
    assert (readings[0].picture == read_file(plain).picture).all()
    assert readings[1].reason is Reason.UNDECODABLE


def test_a_real_mammogram_has_its_intended_brightness(test_data):
    reading = read_file(test_data / "dicom/ge-mlo-jpeg-lossless.dcm")
    assert reading.reason is None
    assert (reading.header.acquisition.laterality, reading.header.acquisition.view) == ("R", "MLO")
    breast = reading.picture[breast_mask(reading.picture)] / 65535
    assert breast.mean() == pytest.approx(0.25, abs=0.05)
