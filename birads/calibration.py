"""Map scores to probabilities, and fit that mapping from histograms that sites can sum."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from birads.density import GRADES
from birads.manifest import Calibration

Floats = NDArray[np.float64]

BINS = 500
_EDGES = np.linspace(-1.0, 4.0, BINS + 1)
_BIN_CENTRES = (_EDGES[:-1] + _EDGES[1:]) / 2
# The lower bound prevents overconfidence when a few patients happen to separate perfectly.
_TEMPERATURES = np.geomspace(0.05, 2.0, 200)
# A model fits its training patients too well. Validation on real images gives about this.
_MIN_IN_SAMPLE_TEMPERATURE = 0.2
_MIN_STUDIES_FOR_SLOPE = 30
_MAX_SHRINKAGE = 0.7
_SMALLEST = 1e-15
# The federation's category shares and temperature count as this many of a site's own studies.
_CATEGORY_PRIOR_WEIGHT = 10
_TEMPERATURE_PRIOR_WEIGHT = 20


def category_probabilities(scores: ArrayLike, calibration: Calibration) -> Floats:
    """Return the four categories' probabilities for each score."""
    margin = np.asarray(scores, np.float64)[..., None] - np.array(calibration.cut_points)
    return ordinal_probabilities(margin / calibration.temperature)


def cumulative_logits(distribution: Floats) -> Floats:
    """Return the log odds of lying above each of the three cut points."""
    below, above = distribution.cumsum()[:-1], distribution[::-1].cumsum()[-2::-1]
    return np.asarray(np.log(above.clip(_SMALLEST) / below.clip(_SMALLEST)))


def ordinal_probabilities(logits: Floats) -> Floats:
    """The last axis has the log odds of lying above each cut point."""
    above = 0.5 + 0.5 * np.tanh(logits / 2)
    return np.asarray(0.0 - np.diff(above, prepend=1.0, append=0.0))


def score_histogram(scores: ArrayLike, grades: ArrayLike) -> Floats:
    """Count studies by category and score bin. Scores beyond the ends go into the outer bins."""
    counts = np.zeros((GRADES, BINS))
    np.add.at(counts, (np.asarray(grades, int), score_bins(scores)), 1)
    return counts


def fit_calibration(training: Floats, validation: Floats) -> Calibration:
    """Fit a calibration to summed histograms.

    The cut points make each category as common as the radiologists made it, over both sets:
    validation patients alone hold too few of the rare categories. The temperature maximises the
    likelihood of the validation patients. Without any, the training patients are used, with a
    higher minimum temperature.
    """
    counts = training + validation
    first, second, third = (
        _cut_point(counts.sum(axis=0), n) for n in counts.sum(axis=1).cumsum()[:-1]
    )
    fitted_to = validation if validation.any() else counts
    min_temperature = 0 if validation.any() else _MIN_IN_SAMPLE_TEMPERATURE
    temperatures = _TEMPERATURES[_TEMPERATURES.searchsorted(min_temperature) :]
    best = _log_likelihoods(fitted_to, (first, second, third), temperatures).argmax()
    return Calibration(cut_points=(first, second, third), temperature=temperatures[best])


def fit_out_of_sample(training: Floats, validation: Floats) -> Calibration:
    """Like `fit_calibration`, but first correct the training scores for overfitting.

    Training moves a patient's score some share of the way towards her label. That share is
    estimated from how much less the validation scores rise with the category, and is undone. Cut
    points from the uncorrected scores would make a and d too rare.
    """
    training_slope, validation_slope = _slope(training), _slope(validation)
    if validation.sum() < _MIN_STUDIES_FOR_SLOPE or not 0 < validation_slope < training_slope:
        return fit_calibration(training, validation)
    shrinkage = 0.0
    if training_slope < 1:
        shrinkage = (training_slope - validation_slope) / (1 - validation_slope)
        shrinkage = min(shrinkage, _MAX_SHRINKAGE)
    corrected = np.zeros_like(training)
    for grade, counts in enumerate(training):
        scores = (_BIN_CENTRES - shrinkage * grade) / (1 - shrinkage)
        np.add.at(corrected[grade], score_bins(scores), counts)
    return fit_calibration(corrected, validation)


def _slope(counts: Floats) -> float:
    """Return how much the mean score rises with each category, or 0 if that is undefined."""
    grades, studies = np.arange(GRADES), counts.sum(axis=1)
    centred = grades - grades @ studies / max(studies.sum(), 1)
    variance = centred**2 @ studies
    return float(centred @ counts @ _BIN_CENTRES / variance) if variance > 1e-9 else 0.0


def score_bins(scores: ArrayLike) -> NDArray[np.intp]:
    """Return each score's bin in a histogram."""
    return np.asarray(np.clip(np.searchsorted(_EDGES, scores, side="right") - 1, 0, BINS - 1))


def fit_site_calibration(
    scores: Floats, grades: ArrayLike, unlabelled: Floats, mix: Sequence[float], temperature: float
) -> Calibration:
    """Fit a calibration to a few labelled studies' scores, which must be out of sample.

    The labels say how likely each category is at a score. That gives each category's share of all
    studies, labelled or not, and the cut points lie at those quantiles of all scores. The shares
    are shrunk towards ``mix``, and the temperature towards ``temperature``.
    """
    counts, all_scores = score_histogram(scores, grades), np.concatenate([scores, unlabelled])
    site_temperature = fit_calibration(np.zeros_like(counts), counts).temperature
    weights = [len(scores), _TEMPERATURE_PRIOR_WEIGHT]
    temperature = float(
        np.exp(np.average(np.log([site_temperature, temperature]), weights=weights))
    )

    def share_below(study_scores: Floats) -> Floats:
        """For each bin edge as a cut point, return the expected share of studies below it."""
        below = 0.5 + 0.5 * np.tanh((_EDGES[:, None] - study_scores) / temperature / 2)
        return np.asarray(below.mean(axis=1))

    labelled = counts.sum(axis=1).cumsum()[:-1] / len(scores)
    shares = np.interp(labelled, share_below(scores), share_below(all_scores))
    shares = np.average([shares, np.cumsum(mix)[:-1]], 0, [len(scores), _CATEGORY_PRIOR_WEIGHT])
    first, second, third = np.quantile(all_scores, shares.clip(0, 1)).tolist()
    return Calibration(cut_points=(first, second, third), temperature=temperature)


def _cut_point(counts: Floats, below: float) -> float:
    """Return the score that has ``below`` studies under it, or an outer edge if all or none."""
    if below <= 0 or below >= counts.sum():
        return float(_EDGES[0] if below <= 0 else _EDGES[-1])
    under = np.concatenate([[0], counts.cumsum()])
    lowest = np.searchsorted(under, below, side="left")
    highest = np.searchsorted(under, below, side="right") - 1
    return float(_EDGES[lowest] + _EDGES[highest]) / 2


def _log_likelihoods(counts: Floats, cut_points: tuple[float, ...], temperatures: Floats) -> Floats:
    """Return the histogram's log-likelihood at each temperature."""
    grades, bins = counts.nonzero()
    margins = _BIN_CENTRES[bins, None] - np.array(cut_points)
    probabilities = ordinal_probabilities(margins / temperatures[:, None, None])
    of_labels = probabilities[:, np.arange(len(bins)), grades]
    return np.asarray((counts[grades, bins] * np.log(of_labels + 1e-6)).sum(axis=1))
