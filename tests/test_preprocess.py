import numpy as np
import pytest

from agent.demo.phantom_pixels import draw_breast
from birads.manifest import Recipe
from birads.plausibility import implausibility
from birads.preprocess import preprocess
from birads.reasons import Reason

RECIPE = Recipe()
BREAST = (draw_breast(0.5, True, np.random.default_rng(0)) * 65535).astype(np.uint16)


def _difference(picture):
    return abs(preprocess(picture, RECIPE).astype(int) - preprocess(BREAST, RECIPE)).mean()


def test_left_and_right_breasts_look_alike():
    assert _difference(np.ascontiguousarray(BREAST[:, ::-1])) < 0.5


def test_empty_detector_around_the_breast_changes_little():
    assert _difference(np.pad(BREAST, ((40, 10), (0, 90)))) < 3


def test_a_marker_beside_the_breast_is_left_out():
    marked = BREAST.copy()
    marked[5:25, -30:-5] = 65535
    assert _difference(marked) < 1


@pytest.mark.parametrize(
    ("picture", "reason"),
    [
        (BREAST, None),
        (65535 - BREAST, Reason.NO_BREAST),
        (np.zeros_like(BREAST), Reason.NO_BREAST),
        (np.full_like(BREAST, 30000), Reason.NO_BREAST),
        (BREAST[::8, ::8], Reason.TOO_SMALL),
    ],
)
def test_plausibility(picture, reason):
    assert implausibility(picture) is reason
