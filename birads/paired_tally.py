"""Counts by study for several models on one cohort, in the same bootstrap samples.

An array has a row for each model. In that, as in `birads.tally`, the whole cohort comes first, and
then each bootstrap sample of its patients.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from birads import tally
from birads.calibration import Floats
from birads.cohort import Cohort, patients_of, served_images
from birads.density import GRADES, Density
from birads.manifest import DenseThreshold
from birads.study_aggregation import median_category, study_distributions
from birads.subgroups import disclosable_groups

_ROWS = tally.BOOTSTRAP_SAMPLES + 1


def count_shapes(models: int) -> dict[str, tuple[int, ...]]:
    return {
        "confusion": (models, _ROWS, GRADES, GRADES),
        "scores": (models, _ROWS, 2, tally.SCORE_BINS),
    }


def device_count_shapes(devices: int, models: int) -> dict[str, tuple[int, ...]]:
    return {"confusion": (devices, *count_shapes(models)["confusion"])}


@dataclass(frozen=True)
class PairedPredictions:
    """For each model, its probabilities for each image of the cohort, and its dense threshold."""

    cohort: Cohort
    probabilities: Sequence[Floats]
    thresholds: Sequence[DenseThreshold]

    def of_patients(self, patients: set[str]) -> "PairedPredictions":
        rows = [row for row, each in enumerate(self.cohort) if each.patient in patients]
        return PairedPredictions(
            [self.cohort[row] for row in rows],
            [each[rows] for each in self.probabilities],
            self.thresholds,
        )

    def counts(self) -> tally.MetricCounts:
        """Each model's confusion matrices, and its histograms of the probability of being dense."""
        shapes = count_shapes(len(self.probabilities))
        return {
            name: self._resample(cells, shapes[name][2:]) for name, cells in self._cells().items()
        }

    def counts_by_device(self, min_cell: int) -> tuple[list[str], tally.MetricCounts]:
        """Return the devices that have enough patients, and the confusion matrices of each."""
        device_of_study, shown = disclosable_groups(
            self._studies(), lambda example: example.device, min_cell
        )
        numbers = {device: number for number, device in enumerate(shown)}
        groups = np.array([numbers.get(device, len(shown)) for device in device_of_study])
        cells = groups * GRADES**2 + self._cells()["confusion"]
        counts = self._resample(cells, (len(shown) + 1, GRADES, GRADES))
        return shown, {"confusion": np.moveaxis(counts, 2, 0)[: len(shown)]}

    def _studies(self) -> Cohort:
        return [self.cohort[images[0]] for images in served_images(self.cohort)]

    def _cells(self) -> dict[str, tally.Integers]:
        """For each model and study, the cell that it counts in. A study is scored as served."""
        truth = np.array([study.grade for study in self._studies()])
        predicted, dense = [], []
        for images, threshold in zip(self.probabilities, self.thresholds, strict=True):
            studies = study_distributions(self.cohort, images, threshold)
            predicted.append([median_category(each, threshold).grade for each in studies])
            dense.append([each[Density.C.grade :].sum() for each in studies])
        offsets = np.where(truth >= Density.C.grade, tally.SCORE_BINS, 0)
        return {
            "confusion": truth * GRADES + np.array(predicted),
            "scores": offsets + tally.score_bins(np.array(dense)),
        }

    def _resample(self, cells: tally.Integers, shape: tuple[int, ...]) -> NDArray[Any]:
        patients = sorted(patients_of(self.cohort))
        patient_of_study = np.searchsorted(patients, [each.patient for each in self._studies()])
        counts = np.zeros((len(cells), _ROWS, int(np.prod(shape))), np.float32)
        for sample, weights in enumerate(tally.bootstrap_weights(patients)):
            for row, own in zip(counts[:, sample], cells, strict=True):
                row[:] = np.bincount(own, weights[patient_of_study], row.size)
        return counts.reshape(len(cells), _ROWS, *shape)
