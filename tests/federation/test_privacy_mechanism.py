"""The sensitivity of each release, the variance of its noise, and the model that comes of them."""

from dataclasses import replace
from math import erfc, exp, sqrt

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from birads.cohort import Example
from birads.errors import DensaError
from birads.header import ImageKind
from birads.manifest import Calibration
from birads.split import Split
from federation import ridge
from federation.job_keys import PrivacyConfig, SiteHeadsConfig
from federation.privacy import accountant
from federation.privacy.accountant import SENSITIVITY, STEP
from federation.privacy.estimation import NoisedTotal, fit_private_model
from federation.privacy.own_head import fit_own_head
from federation.privacy.releases import Release
from federation.privacy.statistics import (
    CohortFeatures,
    PublicValues,
    clipped_sum,
    pack_symmetric,
    public_projection,
    release_size,
    unpack_symmetric,
)

WIDTH, DIMENSIONS = 24, 8
PROJECTION = public_projection(WIDTH, DIMENSIONS, 0)
HEAD = {
    "feature_mean": np.zeros(WIDTH),
    "feature_deviation": np.ones(WIDTH),
    "head.weight": np.full((1, WIDTH), 0.1),
    "head.bias": np.array([1.5]),
}
CUTS = Calibration(cut_points=(0.5, 1.5, 2.5), temperature=0.3)


def _features(examples, rows):
    with np.errstate(over="ignore"):
        rows = np.asarray(rows, np.float32).reshape(-1, WIDTH)
    return CohortFeatures(examples, lambda: [(slice(None), rows)])


def _patients(count, seed, offset=0.0):
    """The features have a mean far from 0, and one direction that follows the category."""
    random = np.random.default_rng(seed)
    grades = random.choice(4, count, p=[0.1, 0.4, 0.4, 0.1])
    signal = np.outer(grades + offset + random.normal(0, 0.3, count), np.resize([1, -1, 0], WIDTH))
    examples = [Example("", f"{seed}-{n}", f"{n}", "L", int(g)) for n, g in enumerate(grades)]
    return examples, 20 + signal + random.normal(0, 0.5, (count, WIDTH))


def _moved_by(release, added, rows, public):
    """The distance between what two neighbouring cohorts would add their noise to."""
    examples, others = _patients(20, 1)
    without, with_her = (
        np.rint(clipped_sum(release, each, public) / STEP) * STEP
        for each in (
            _features(examples, others),
            _features(added + examples, np.vstack([rows, others])),
        )
    )
    assert len(without) == release_size(release, DIMENSIONS)
    return np.linalg.norm(with_her - without)


@pytest.mark.parametrize("release", Release)
def test_the_worst_patient_moves_a_release_by_the_sensitivity_and_no_more(release):
    added = [Example("", "worst", f"study {n // 4}", "LR"[n % 2], 3) for n in range(40)]
    public = PublicValues(PROJECTION, np.zeros(DIMENSIONS), 1.0, HEAD, CUTS)
    moved = _moved_by(release, added, np.full((40, WIDTH), 1e6), public)
    assert 0.999 < moved <= SENSITIVITY


def _with_synthetic_views(examples, rows):
    """Every second patient also has a synthetic view, with the features of her true one."""
    twins = [replace(each, kind=ImageKind.SYNTHETIC_2D) for each in examples[::2]]
    return examples + twins, np.vstack([rows, rows[::2]])


@pytest.mark.parametrize("release", Release)
def test_a_second_kind_of_image_adds_no_weight_to_its_patient(release):
    examples, rows = _patients(20, 1)
    both, both_rows = _with_synthetic_views(examples, rows)
    public = PublicValues(PROJECTION, rows.mean(axis=0) @ PROJECTION, 10.0, HEAD, CUTS)
    alone = clipped_sum(release, _features(examples, rows), public)
    assert clipped_sum(release, _features(both, both_rows), public) == pytest.approx(alone)


def test_a_synthetic_view_is_trained_on_with_a_share_of_its_patients_weight():
    """In a private job and in an ordinary one."""
    examples, rows = _patients(20, 1)
    both, both_rows = _with_synthetic_views(examples, rows)
    both_rows[len(rows) :] += 2
    rows[::2] += 1
    public = PublicValues(PROJECTION, rows.mean(axis=0) @ PROJECTION, 10.0, HEAD, CUTS)
    private, expected = (
        clipped_sum(Release.MOMENTS, _features(*each), public)
        for each in ((both, both_rows), (examples, rows))
    )
    assert private == pytest.approx(expected, abs=1e-5)
    sums = ridge.cohort_sums(both, [(slice(None), both_rows)], WIDTH)
    assert sums["xx"][-1] == pytest.approx([*rows.sum(axis=0), 20])


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    release=st.sampled_from(Release),
    images=st.lists(st.tuples(st.integers(0, 3), st.floats(width=32)), min_size=1, max_size=6),
    centre=st.floats(-1e38, 1e38),
    radius=st.floats(-1e38, 1e38),
    deviation=st.sampled_from([0, 1e-30, 1]),
)
def test_no_patient_and_no_coordinator_gets_past_the_sensitivity(
    release, images, centre, radius, deviation
):
    """Her studies also have the IDs of other patients' studies."""
    added = [Example("", "her", str(grade), "L", grade) for grade, _ in images]
    rows = [np.resize([value, 1, -value], WIDTH) for _, value in images]
    head = HEAD | {"feature_deviation": np.full(WIDTH, deviation)}
    public = PublicValues(PROJECTION, np.full(DIMENSIONS, centre), radius, head, CUTS)
    assert _moved_by(release, added, rows, public) <= SENSITIVITY


@pytest.mark.parametrize("release", Release)
def test_magnified_rounding_errors_do_not_pass_the_sensitivity(release):
    """With weights that give all images the same features, only the rounding can differ."""
    width = 301
    projection, random = public_projection(width, 17, 0), np.random.default_rng(0)
    row = np.float32(random.normal(size=width) * 10 ** random.uniform(-6, 6, width))
    head = {"feature_mean": np.zeros(width), "feature_deviation": np.ones(width)}
    head["head.weight"] = random.normal(size=(1, width)) * 1e20
    head["head.bias"] = -(row @ head["head.weight"].T)
    public = PublicValues(projection, row @ projection, 1e-30, head, CUTS)

    def total(count):
        examples = [Example("", f"{n}", f"{n}", "L", 1) for n in range(count)]
        batches = [(slice(None), np.tile(row, (count, 1)))]
        return clipped_sum(release, CohortFeatures(examples, lambda: batches), public)

    moves = np.diff([total(count) for count in range(1, 20)], axis=0)
    assert np.linalg.norm(moves, axis=1).max() <= SENSITIVITY


def test_the_sensitivity_has_room_for_rounding_the_largest_release():
    (largest,) = (each.le for each in PrivacyConfig.model_fields["dimensions"].metadata[1:])
    assert 1 + STEP * sqrt(release_size(Release.MOMENTS, largest)) < SENSITIVITY


def test_packing_a_matrix_keeps_its_norm_and_its_values():
    rows = np.random.default_rng(0).normal(size=(9, 5))
    matrix = rows.T @ rows
    assert np.linalg.norm(pack_symmetric(matrix)) == pytest.approx(np.linalg.norm(matrix))
    assert unpack_symmetric(pack_symmetric(matrix), 5) == pytest.approx(matrix)


@pytest.mark.parametrize("sites", [1, 3])
def test_the_noise_of_the_honest_sites_has_the_stated_variance(sites):
    """The noise has no seed. Each bound is over six standard errors wide."""
    values, rho = np.full(8000, 0.3), 0.02
    parts = [accountant.add_noise(values, rho, sites) - values for _ in range(sites)]
    noise = np.sum(parts, axis=0) / (SENSITIVITY / sqrt(2 * rho))
    assert noise.var() == pytest.approx(1, abs=0.1)
    assert abs(noise.mean()) < 0.07
    assert np.mean(noise**4) == pytest.approx(3, abs=0.8)
    assert abs(np.corrcoef(noise[1:], noise[:-1])[0, 1]) < 0.07


def test_noised_values_lie_on_the_grid_and_follow_no_seed():
    draws = []
    for _ in range(2):
        np.random.seed(0)
        draws.append(accountant.add_noise(np.full(50, 1 / 3), 0.5) / STEP)
    assert (draws[0] == draws[0].round()).all()
    assert (draws[0] != draws[1]).sum() > 45


@pytest.mark.parametrize("epsilon", [0.1, 1, 4, 8, 100])
def test_all_releases_of_a_split_together_keep_the_guarantee(epsilon):
    """Checked against the exact curve of the Gaussian mechanism (Balle and Wang, 2018)."""
    config = PrivacyConfig(epsilon=epsilon)
    for split in (Split.TRAIN, Split.VALIDATION):
        rhos = [each.rho(config) for each in Release if each.data_split is split]
        mu = sqrt(sum((SENSITIVITY / accountant.noise_deviation(rho)) ** 2 for rho in rhos))
        tail, shifted = (erfc((epsilon / mu + each) / sqrt(2)) / 2 for each in (-mu / 2, mu / 2))
        assert config.delta / 20 < tail - exp(epsilon) * shifted <= config.delta
        assert accountant.epsilon_of(sum(rhos), config.delta) == pytest.approx(epsilon)


@pytest.mark.parametrize("delta", [1e-12, 1e-3])
def test_any_cost_has_an_epsilon_that_rises_with_it(delta):
    found = [accountant.epsilon_of(rho, delta) for rho in (0, 1e-3, 1, 1e4, 1e4 + 1, 1e7)]
    assert found == sorted({*found})


def test_a_budget_covers_as_many_runs_as_the_manual_says():
    budget = accountant.rho_of(8, 1e-6)
    assert [budget // accountant.rho_of(each, 1e-6) for each in (4, 2)] == [3, 11]


def test_the_projection_is_the_same_in_every_release_of_densa():
    assert (public_projection(3, 2, 0) * sqrt(2)).round().tolist() == [[-1, 1], [1, -1], [-1, 1]]
    assert (public_projection(3, 3, 0) == np.eye(3)).all()


def _fit(features, epsilon, asked):
    """With noise from a seed, so that the bounds can be close."""
    random = np.random.default_rng(0)

    def gather(release, public):
        asked.append(release)
        deviation = accountant.noise_deviation(release.rho(PrivacyConfig(epsilon=epsilon)))
        values = clipped_sum(release, features, public)
        return NoisedTotal(values + random.normal(0, deviation, len(values)), deviation)

    return fit_private_model(PROJECTION, gather)


def _accuracy(head, fitted, examples, rows):
    found = np.searchsorted(fitted.cut_points, ridge.scores(rows, head))
    return np.mean(found == [each.grade for each in examples])


@pytest.mark.parametrize("scale", [0.01, 1, 100])
def test_the_model_learns_from_features_of_any_scale_with_each_release_once(scale):
    asked, (examples, rows), (unseen, unseen_rows) = [], _patients(800, 1), _patients(400, 2)
    model = _fit(_features(examples, rows * scale), 4, asked)
    assert asked == [each for each in Release if each.data_split is Split.TRAIN]
    assert _accuracy(model.head, model.calibration, unseen, unseen_rows * scale) > 0.8
    assert model.patients == pytest.approx(800, abs=80)
    assert model.mix == pytest.approx([0.1, 0.4, 0.4, 0.1], abs=0.05)


def test_too_few_patients_end_the_job_before_most_of_its_budget_is_spent():
    asked = []
    with pytest.raises(DensaError, match="too few patients for this much noise"):
        _fit(_features(*_patients(30, 1)), 0.5, asked)
    assert Release.MOMENTS not in asked


def test_an_own_head_corrects_what_the_shared_one_gets_wrong_at_its_site():
    model = _fit(_features(*_patients(800, 1)), 4, [])
    training, validation = (_features(*_patients(n, seed, 1)) for n, seed in ((150, 3), (40, 4)))
    own, fitted = fit_own_head(training, validation, model.head, SiteHeadsConfig(), np.ones(WIDTH))
    unseen = _patients(400, 5, 1)
    assert _accuracy(model.head, model.calibration, *unseen) < 0.4
    assert _accuracy(model.head | own, fitted, *unseen) > 0.8


def test_a_site_takes_as_much_of_the_shared_head_as_fits_its_patients():
    random = np.random.default_rng(0)
    rows, slopes = random.normal(size=(300, WIDTH)), random.normal(size=WIDTH)
    sums = ridge.compute_feature_sums(rows, 1.5 + rows @ slopes, np.ones(300))
    scaling = ridge.standardisation(sums)
    found = [
        ridge.shared_slopes_weight(sums, scaling, each, SiteHeadsConfig())
        for each in np.outer([0.5, 1, 4, -1], slopes * scaling["feature_deviation"])
    ]
    assert found == pytest.approx([1, 1, 0.25, 0])
