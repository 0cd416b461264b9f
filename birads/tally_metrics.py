"""Compute the metrics from counts, for the cohort and every bootstrap sample at once.

Higher is better in all of them. One that is undefined, as with a single category, is NaN.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from birads.calibration import Floats
from birads.density import GRADES
from birads.tally import EVALUATION_LEVELS, Integers, MetricCounts, bootstrap_weights

CHALLENGE_METRICS = ("linear_kappa", "quadratic_kappa", "auc", "distance", "squared_distance")


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% bootstrap percentile interval."""

    value: float | None
    low: float | None
    high: float | None

    @classmethod
    def of(cls, samples: Floats) -> "Estimate":
        value, resampled = samples[0], samples[1:][np.isfinite(samples[1:])]
        if not np.isfinite(value):
            return cls(None, None, None)
        low, high = (
            map(float, np.percentile(resampled, [2.5, 97.5])) if resampled.size else (None, None)
        )
        return cls(float(value), low, high)

    @property
    def interval(self) -> tuple[float, float] | None:
        return None if self.low is None or self.high is None else (self.low, self.high)

    def __format__(self, format_spec: str) -> str:
        format_spec = f"{format_spec.removesuffix('.3f')}z.3f"
        if self.value is None:
            return "undefined"
        interval = (
            "" if self.low is None else f" ({self.low:{format_spec}} to {self.high:{format_spec}})"
        )
        return f"{self.value:{format_spec}}{interval}"

    def __str__(self) -> str:
        return f"{self}"


def compute_metrics(tally: MetricCounts) -> dict[str, Floats]:
    """Return metrics named as in "patient/auc". Unordered classes have only the accuracies."""
    if "hits" in tally:
        hits = tally["hits"].astype(np.float64)
        metrics = _accuracies(hits[..., 1], hits.sum(axis=-1))
        return {f"image/{name}": each for name, each in metrics.items()}
    scores: dict[str, Floats] = {}
    for level in EVALUATION_LEVELS:
        matrix = tally[f"{level}.confusion"].astype(np.float64)
        metrics = agreement_metrics(matrix, tally[f"{level}.scores"])
        metrics |= _accuracies(matrix.diagonal(axis1=-2, axis2=-1), matrix.sum(axis=-1))
        scores |= {f"{level}/{name}": each for name, each in metrics.items()}
    return scores


def agreement_metrics(
    confusion: NDArray[Any], histograms: NDArray[Any] | None
) -> dict[str, Floats]:
    """Return the `CHALLENGE_METRICS`. Without the histograms of scores, there is no AUC."""
    matrix = confusion.astype(np.float64)
    return {
        "linear_kappa": weighted_kappa(matrix, 1),
        "quadratic_kappa": weighted_kappa(matrix, 2),
        **({} if histograms is None else {"auc": auc(histograms.astype(np.float64))}),
        "distance": -_mean_distance(matrix, 1),
        "squared_distance": -_mean_distance(matrix, 2),
    }


def weighted_kappa(matrix: NDArray[Any], power: int) -> Floats:
    """Return Cohen's kappa, with linear weights for ``power`` 1 and quadratic ones for 2."""
    by_chance = matrix.sum(axis=-1)[..., :, None] * matrix.sum(axis=-2)[..., None, :]
    return 1 - _ratio(_mean_distance(matrix, power), _mean_distance(by_chance, power))


def bootstrap_linear_kappas(
    patients: list[str], patient_of_study: list[str], truth: Integers, predicted: Integers
) -> Floats:
    """Return the studies' kappa, and then that of each sample of the sorted ``patients``."""
    numbers = {patient: number for number, patient in enumerate(patients)}
    rows = np.array([numbers[each] for each in patient_of_study])
    cells = truth * GRADES + predicted
    counts = [np.bincount(cells, each[rows], GRADES**2) for each in bootstrap_weights(patients)]
    return weighted_kappa(np.reshape(counts, (-1, GRADES, GRADES)), 1)


def auc(histograms: Floats) -> Floats:
    """Return the ROC AUC from the not-dense and dense score histograms. One bin is a tie."""
    not_dense, dense = histograms[..., 0, :], histograms[..., 1, :]
    concordant = (dense * (not_dense.cumsum(axis=-1) - not_dense / 2)).sum(axis=-1)
    return _ratio(concordant, dense.sum(axis=-1) * not_dense.sum(axis=-1))


def calibration_error(reliability: Floats) -> float:
    """Return the expected calibration error of the probability of being dense."""
    studies, expected, observed = reliability
    return float(_ratio(abs(expected - observed).sum(), studies.sum()))


def _mean_distance(matrix: NDArray[Any], power: int) -> Floats:
    grades = np.arange(matrix.shape[-1])
    distance = abs(np.subtract.outer(grades, grades)) ** power
    return _ratio((matrix * distance).sum(axis=(-2, -1)), matrix.sum(axis=(-2, -1)))


def _accuracies(correct: Floats, total: Floats) -> dict[str, Floats]:
    """Balanced accuracy is the mean recall of the classes that occur."""
    recalls = np.nansum(_ratio(correct, total), axis=-1)
    return {
        "accuracy": _ratio(correct.sum(axis=-1), total.sum(axis=-1)),
        "balanced_accuracy": _ratio(recalls, (total > 0).sum(axis=-1)),
    }


def _ratio(numerator: Any, denominator: Any) -> Floats:
    return np.asarray(numerator / np.where(denominator > 0, denominator, np.nan))
