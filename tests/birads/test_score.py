"""The continuous score, and the wider probabilities of a study with few views."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from birads.calibration import category_probabilities, cumulative_logits
from birads.few_views import SCORE_SPREADS, widen
from birads.manifest import Calibration, DenseThreshold
from birads.study_aggregation import (
    breast_distributions,
    breast_score,
    denser_breast,
    median_category,
)

EVEN = Calibration(cut_points=(0.5, 1.5, 2.5), temperature=0.2)
VIEWS = [("L", "CC"), ("L", "MLO"), ("R", "CC"), ("R", "MLO")]

distributions = (
    st.lists(st.floats(0, 1) | st.sampled_from([0, 0.5, 1]), min_size=4, max_size=4)
    .filter(lambda shares: sum(shares) > 0.01)
    .map(lambda shares: np.array(shares) / sum(shares))
)
lines = st.builds(DenseThreshold, threshold=st.floats(0.01, 0.99) | st.just(0.5))


def test_the_score_interpolates_between_the_cut_points():
    assert breast_score(np.array([0.01, 0.17, 0.74, 0.08])) == 1.88
    uneven = Calibration(cut_points=(0.8, 1.2, 2.4), temperature=0.15)
    raw = (-1, 0.7, 1.0, 1.5, 2.64, 4)
    scores = [breast_score(category_probabilities(each, uneven)) for each in raw]
    assert scores == [0, 0.25, 1, 1.75, 2.7, 3]


def test_a_sites_own_threshold_lies_at_one_and_a_half():
    line = DenseThreshold(threshold=0.3)
    below, above = (np.array([0.02, 0.98 - dense, dense - 0.01, 0.01]) for dense in (0.299, 0.301))
    assert (breast_score(below, line), breast_score(above, line)) == (1.49, 1.51)
    assert breast_score(above) < 1.4


@given(distributions, lines)
def test_any_way_of_rounding_gives_the_category(distribution, line):
    score, grade = breast_score(distribution, line), median_category(distribution, line).grade
    assert 0 <= score <= 3
    assert round(score) == math.floor(score + 0.5) == math.ceil(score - 0.5) == grade


@given(distributions, distributions, lines)
def test_the_deciding_breast_has_the_higher_score(left, right, line):
    deciding = denser_breast({"L": left, "R": right}, line)
    assert breast_score(deciding, line) == max(breast_score(e, line) for e in (left, right))


@given(distributions, lines, st.integers(1, 3))
def test_few_views_never_change_the_category_or_add_confidence(distribution, line, count):
    served = breast_distributions(np.array([distribution] * count), VIEWS[:count], line)["L"]
    assert median_category(served, line) is median_category(distribution, line)
    assert served.min() >= 0
    assert served.sum() == pytest.approx(1)
    assert (abs(served.cumsum() - 0.5) <= abs(distribution.cumsum() - 0.5) + 1e-9).all()


@pytest.mark.parametrize("threshold", [0.2, 0.8])
def test_widening_stops_short_of_a_sites_own_threshold(threshold):
    line = DenseThreshold(threshold=threshold)
    for raw in np.linspace(1, 2, 41):
        plain = category_probabilities(raw, EVEN)
        wider = widen(plain, 1, threshold)
        assert median_category(wider, line) is median_category(plain, line)
        assert wider[0] > plain[0]


def test_each_missing_view_widens_more_and_leaves_the_score():
    plain = category_probabilities(1.9, EVEN)
    served = [breast_distributions(np.array([plain] * n), VIEWS[:n])["L"] for n in (1, 2, 3, 4)]
    assert served[0][2] < served[1][2] < served[2][2] < served[3][2] == plain[2]
    assert {breast_score(each) for each in served} == {1.9}
    temperature = 1 / -np.diff(cumulative_logits(served[0]))[0]
    added_variance = (temperature**2 - EVEN.temperature**2) * np.pi**2 / 3
    assert added_variance == pytest.approx(SCORE_SPREADS[1] ** 2)


def test_a_repeated_view_counts_once_and_unknown_views_count_up_to_two_a_side():
    plain = category_probabilities(1.9, EVEN)
    images = np.array([plain] * 4)
    assert breast_distributions(images, VIEWS[:1] * 4)["L"] == pytest.approx(widen(plain, 1))
    assert breast_distributions(images, [("L", None)] * 4)["L"] == pytest.approx(widen(plain, 2))
    assert breast_distributions(images, [("L", None), ("R", None)] * 2)["L"] == pytest.approx(plain)
