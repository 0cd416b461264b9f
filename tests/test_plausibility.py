"""A perfect header does not make a picture a mammogram."""

import cv2
import numpy as np
import pytest

from birads.breast import breast_mask
from birads.plausibility import implausibility
from dicom_bridge.read import read_file
from tests.support.images import save, study
from tests.support.patterns import patterns


@pytest.mark.parametrize("shape", [(1024, 832), (2294, 1914)])
def test_patterns_text_noise_and_blanks_are_not_assessed(shape, tmp_path):
    image, passed = study()[0], []
    for name, picture in patterns(*shape).items():
        image.set_pixel_data((picture * 4095).astype(np.uint16), "MONOCHROME2", 12)
        image.save_as(tmp_path / "image", enforce_file_format=True)
        if read_file(tmp_path / "image").reason not in ("no_breast", "no_tissue"):
            passed.append(name)
    assert passed == []


def test_a_label_and_noisy_air_neither_fail_an_image_nor_count_as_breast(tmp_path):
    clean = read_file(save(study()[:1], tmp_path)[0]).picture
    air = np.random.default_rng(0).normal(2500, 300, clean.shape)
    marked = np.maximum(clean, air.astype(np.uint16))
    marked[8:24, -44:-8] = 65535
    assert implausibility(marked) is None
    assert (breast_mask(marked) != breast_mask(clean)).mean() < 0.02
    assert not breast_mask(marked)[8:24, -44:-8].any()


def test_at_least_99_percent_of_real_mammograms_pass(test_data):
    rows = (test_data / "mammograms/index.csv").read_text().splitlines()
    column = rows[0].split(",").index("file")
    files = [test_data / "mammograms" / row.split(",")[column] for row in rows[1:]]
    pictures = (
        cv2.imread(str(file), cv2.IMREAD_GRAYSCALE).astype(np.uint16) * 257 for file in files
    )
    verdicts = [implausibility(picture) for picture in pictures]
    assert verdicts.count(None) >= 0.99 * len(verdicts) > 1000
