"""A model's predictions for a labelled cohort, and their agreement with the radiologists."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from birads import tally, tally_metrics
from birads.calibration import Floats
from birads.cohort import Cohort, Example, count_patients, patients_of, studies_of
from birads.density import Density
from birads.header import ImageKind
from birads.manifest import DenseThreshold
from birads.metrics import Agreement, density_confusion_matrix, linear_kappa
from birads.study_aggregation import is_borderline, median_category, study_distributions
from inference.validation_report import (
    BaselineMetrics,
    BorderlineCounts,
    ConfidenceInterval,
    DenseMetrics,
    ValidationMetrics,
)


@dataclass(frozen=True)
class CohortPredictions:
    """``probabilities`` has a row for each image of the cohort."""

    cohort: Cohort
    probabilities: Floats
    line: DenseThreshold

    def where(self, is_wanted: Callable[[Example], bool]) -> "CohortPredictions":
        rows = [row for row, example in enumerate(self.cohort) if is_wanted(example)]
        return CohortPredictions(
            [self.cohort[row] for row in rows], self.probabilities[rows], self.line
        )

    def shared_with(self, other: "CohortPredictions") -> "CohortPredictions":
        theirs = patients_of(other.cohort)
        return self.where(lambda example: example.patient in theirs)

    @cached_property
    def distributions(self) -> list[Floats]:
        """The probabilities that are served for each study."""
        return study_distributions(self.cohort, self.probabilities, self.line)

    def agreement(self) -> Agreement:
        matrix = density_confusion_matrix(self._truth.tolist(), self._predicted.tolist())
        return Agreement(
            patients=count_patients(self.cohort),
            studies=len(self._studies),
            kappa=linear_kappa(matrix),
            confusion=matrix.tolist(),
        )

    @cached_property
    def kappas(self) -> Floats:
        """The cohort's kappa, and then those of bootstrap samples that all models share."""
        return self.bootstrap_kappas(sorted(patients_of(self.cohort)))

    def bootstrap_kappas(self, patients: list[str]) -> Floats:
        """Like `kappas`, but resample ``patients``: a sorted superset of the cohort's."""
        if not self.cohort:
            return np.array([np.nan])
        return tally_metrics.bootstrap_linear_kappas(
            patients, [each.patient for each in self._studies], self._truth, self._predicted
        )

    def kappa_gain_over(self, other: "CohortPredictions") -> ConfidenceInterval | None:
        """Return the interval of this kappa minus ``other``'s, which has the same patients."""
        return _interval(self.kappas - other.kappas)

    def dense(self) -> DenseMetrics:
        patients = {each.patient for each in self._studies if each.grade >= Density.C.grade}
        return DenseMetrics.of(self.agreement(), dense_patients=len(patients))

    def figures(self) -> ValidationMetrics:
        kinds = {each.kind for each in self.cohort}
        return ValidationMetrics(
            agreement=self.agreement(),
            interval=_interval(self.kappas),
            dense=self.dense(),
            borderline=self._borderline(),
            devices=self._by_device(),
            kinds={kind: self._of_kind(kind)._by_device() for kind in ImageKind if kind in kinds},
        )

    def _by_device(self) -> dict[str, Agreement]:
        devices = sorted({each.source.device for each in self.cohort})
        return {name: self._on_device(name).agreement() for name in devices}

    def _on_device(self, name: str) -> "CohortPredictions":
        return self.where(lambda example: example.source.device == name)

    def _of_kind(self, kind: ImageKind) -> "CohortPredictions":
        return self.where(lambda example: example.kind is kind)

    def _borderline(self) -> BorderlineCounts:
        marked = np.array([is_borderline(each, self.line) for each in self.distributions], bool)
        is_dense_error = (self._truth >= Density.C.grade) != (self._predicted >= Density.C.grade)
        return BorderlineCounts(
            marked=int(marked.sum()),
            errors=int(is_dense_error.sum()),
            caught=int(marked[is_dense_error].sum()),
        )

    @cached_property
    def _studies(self) -> Cohort:
        return [self.cohort[images[0]] for images in studies_of(self.cohort)]

    @cached_property
    def _truth(self) -> tally.Integers:
        return np.array([each.grade for each in self._studies], np.int64)

    @cached_property
    def _predicted(self) -> tally.Integers:
        return np.array(
            [median_category(each, self.line).grade for each in self.distributions], np.int64
        )


def _interval(samples: Floats) -> ConfidenceInterval | None:
    return tally_metrics.Estimate.of(samples).interval


def compare_with_baseline(
    ours: CohortPredictions, theirs: CohortPredictions, their_id: str, *, same_scores: bool
) -> BaselineMetrics:
    """Compare two models on the patients that neither was trained on."""
    ours, theirs = ours.shared_with(theirs), theirs.shared_with(ours)
    return BaselineMetrics(
        id=their_id,
        gain=ours.kappa_gain_over(theirs),
        ours=ours.figures(),
        same_scores=same_scores,
        **dict(theirs.figures()),
    )
