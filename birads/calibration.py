"""Scores to probabilities, and the fit of that mapping from histograms that sites can sum."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from birads.density import GRADES
from birads.manifest import Calibration

Floats = NDArray[np.float64]

BINS = 500
_EDGES = np.linspace(-1.0, 4.0, BINS + 1)
_CENTRES = (_EDGES[:-1] + _EDGES[1:]) / 2
# The floor keeps a few patients who happen to be told apart perfectly from giving certainty.
_TEMPERATURES = np.geomspace(0.05, 2.0, 200)
# A model fits its training patients too well. Validation on real images gives about this.
_LEAST_IF_SEEN = 0.2


def probabilities(scores: ArrayLike, calibration: Calibration) -> Floats:
    """Return the four categories' probabilities for each score."""
    margin = np.asarray(scores, np.float64)[..., None] - np.array(calibration.cut_points)
    above = 0.5 + 0.5 * np.tanh(margin / calibration.temperature / 2)
    return np.asarray(0.0 - np.diff(above, prepend=1.0, append=0.0))


def histogram(scores: ArrayLike, grades: ArrayLike) -> Floats:
    """Count studies by category and score bin. Scores beyond the ends go into the outer bins."""
    bins = np.clip(np.searchsorted(_EDGES, scores, side="right") - 1, 0, BINS - 1)
    counts = np.zeros((GRADES, BINS))
    np.add.at(counts, (np.asarray(grades, int), bins), 1)
    return counts


def fit(training: Floats, validation: Floats) -> Calibration:
    """Fit a calibration to summed histograms.

    The cut points make each category as common as the radiologists made it, over both sets:
    validation patients alone hold too few of the rare categories. The temperature maximises the
    likelihood of the validation patients, whom the model has not seen. Without any, it is cautious.
    """
    counts = training + validation
    first, second, third = (_cut(counts.sum(axis=0), n) for n in counts.sum(axis=1).cumsum()[:-1])
    unseen, least = (validation, 0) if validation.any() else (counts, _LEAST_IF_SEEN)
    candidates = [
        Calibration(cut_points=(first, second, third), temperature=temperature)
        for temperature in _TEMPERATURES[_TEMPERATURES.searchsorted(least) :]
    ]
    return max(candidates, key=lambda candidate: _log_likelihood(unseen, candidate))


def _cut(counts: Floats, below: float) -> float:
    """The middle of the scores that have ``below`` studies under them; an end if all or none."""
    if below <= 0 or below >= counts.sum():
        return float(_EDGES[0] if below <= 0 else _EDGES[-1])
    under = np.concatenate([[0], counts.cumsum()])
    lowest = np.searchsorted(under, below, side="left")
    highest = np.searchsorted(under, below, side="right") - 1
    return float(_EDGES[lowest] + _EDGES[highest]) / 2


def _log_likelihood(counts: Floats, calibration: Calibration) -> float:
    return float((counts * np.log(probabilities(_CENTRES, calibration).T + 1e-6)).sum())
