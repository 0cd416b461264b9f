"""Counts from which every metric is computed. They add up across sites, and name no patient.

Each array has a row for the whole cohort, and then one for each bootstrap sample of its patients.
The samples are seeded by the patients' pseudonyms, so they are the same for every model that is
scored on them, and unknown to anyone without the site's key.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from birads.calibration import Floats
from birads.cohort import Cohort, served_images
from birads.density import GRADES, Density
from birads.study_aggregation import study_distributions

BOOTSTRAP_SAMPLES = 1000
SCORE_BINS = 128
RELIABILITY_BINS = 10

EvaluationLevel = Literal["study", "patient", "image"]
"""A study takes its denser breast, as served. A patient is the mean of her study's images."""
EVALUATION_LEVELS: tuple[EvaluationLevel, ...] = ("study", "patient", "image")

MetricCounts = dict[str, NDArray[Any]]
Integers = NDArray[np.int64]

_DENSE = Density.C.grade
_LOGIT_RANGE = 10.0


@dataclass(frozen=True)
class EvaluationUnits:
    """The studies, patients or images to score. ``first`` indexes each unit's first image."""

    first: Integers
    truth: Integers
    probabilities: Floats

    @property
    def predicted(self) -> Integers:
        return median_grades(self.probabilities)

    @property
    def cells(self) -> Integers:
        return self.truth * GRADES + self.predicted

    @property
    def dense(self) -> Floats:
        return np.asarray(self.probabilities[:, _DENSE:].sum(axis=1))


def median_grades(probabilities: Floats) -> Integers:
    return np.asarray((probabilities.cumsum(axis=1)[:, :-1] < 0.5).sum(axis=1))


def evaluation_units(
    cohort: Cohort, probabilities: Floats, level: EvaluationLevel
) -> EvaluationUnits:
    if level == "image":
        first, rows = list(range(len(cohort))), probabilities
    else:
        studies = served_images(cohort)
        first = [images[0] for images in studies]
        rows = np.array(
            study_distributions(cohort, probabilities)
            if level == "study"
            else [probabilities[positions].mean(axis=0) for positions in studies]
        )
    return EvaluationUnits(
        np.array(first), np.array([cohort[image].grade for image in first]), rows
    )


def metric_count_shapes(classes: int | None = None) -> dict[str, tuple[int, ...]]:
    if classes:
        return {"confusion": (classes, classes), "hits": (BOOTSTRAP_SAMPLES + 1, classes, 2)}
    shapes: dict[str, tuple[int, ...]] = {"reliability": (3, RELIABILITY_BINS)}
    for level in EVALUATION_LEVELS:
        shapes[f"{level}.confusion"] = (BOOTSTRAP_SAMPLES + 1, GRADES, GRADES)
        shapes[f"{level}.scores"] = (BOOTSTRAP_SAMPLES + 1, 2, SCORE_BINS)
    return shapes


def count_for_metrics(
    cohort: Cohort, probabilities: Floats, classes: int | None = None
) -> MetricCounts:
    """Count from each image's probabilities. Unordered ``classes`` are scored only by image."""
    patients = sorted({example.patient for example in cohort})
    numbers = {patient: number for number, patient in enumerate(patients)}
    patient_of_image = np.array([numbers[example.patient] for example in cohort])
    cells_by_name: dict[str, tuple[Integers, Integers]] = {}
    if classes:
        truth, predicted = np.array([each.grade for each in cohort]), probabilities.argmax(axis=1)
        cells_by_name["hits"] = patient_of_image, truth * 2 + (truth == predicted)
        counts = {"confusion": np.bincount(truth * classes + predicted, minlength=classes**2)}
    else:
        levels = {
            level: evaluation_units(cohort, probabilities, level) for level in EVALUATION_LEVELS
        }
        for level, each in levels.items():
            bins = np.where(each.truth >= _DENSE, SCORE_BINS, 0) + score_bins(each.dense)
            cells_by_name[f"{level}.confusion"] = patient_of_image[each.first], each.cells
            cells_by_name[f"{level}.scores"] = patient_of_image[each.first], bins
        counts = {"reliability": _reliability(levels["study"])}
    shapes = metric_count_shapes(classes)
    counts |= {name: np.zeros(shapes[name], np.float32) for name in cells_by_name}
    for sample, weights in enumerate(bootstrap_weights(patients)):
        for name, (patient_of_unit, cells) in cells_by_name.items():
            row = counts[name][sample].reshape(-1)
            row[:] = np.bincount(cells, weights[patient_of_unit], row.size)
    return {name: each.astype(np.float32).reshape(shapes[name]) for name, each in counts.items()}


def score_bins(dense: Floats) -> Integers:
    """Bin by equal widths of the log odds, since most probabilities lie near 0 or 1."""
    odds = np.log(dense.clip(min=1e-12)) - np.log((1 - dense).clip(min=1e-12))
    position = (odds / _LOGIT_RANGE + 1) / 2 * SCORE_BINS
    return np.asarray(position.astype(np.int64).clip(0, SCORE_BINS - 1))


def image_keys(cohort: Cohort) -> NDArray[np.uint64]:
    """Hash each image with its patient and label, so that predictions can be paired."""
    names = (f"{each.patient} {each.study} {each.picture} {each.grade}" for each in cohort)
    return np.array([_hash_to_int(name) for name in names], np.uint64)


def cohort_fingerprint(keys: NDArray[np.uint64]) -> str:
    return hashlib.sha256(np.sort(keys).tobytes()).hexdigest()[:12]


def bootstrap_weights(patients: list[str]) -> Iterator[Integers]:
    """Yield each patient's weight in the whole cohort, and then in each bootstrap sample."""
    count, random = len(patients), np.random.default_rng(_hash_to_int(" ".join(patients)))
    yield np.ones(count, np.int64)
    for _ in range(BOOTSTRAP_SAMPLES):
        yield np.bincount(random.integers(count, size=count), minlength=count)


def _reliability(studies: EvaluationUnits) -> NDArray[Any]:
    """For each bin of P(dense), count the studies, sum that probability and count the dense."""
    bins = (studies.dense * RELIABILITY_BINS).astype(int).clip(0, RELIABILITY_BINS - 1)
    weights = (None, studies.dense, studies.truth >= _DENSE)
    return np.array([np.bincount(bins, each, RELIABILITY_BINS) for each in weights])


def _hash_to_int(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode(errors="surrogateescape")).digest()[:8])
