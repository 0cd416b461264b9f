"""A model's validation report, and the thresholds that it must meet."""

from math import sqrt
from typing import Literal, Self

from pydantic import Field

from birads.density import Density
from birads.frozen_model import FrozenModel
from birads.header import ImageKind, ImageSource
from birads.metrics import Agreement

ConfidenceInterval = tuple[float, float]
"""A 95% interval. For a kappa, it comes from 1,000 bootstrap samples of the patients."""

NEW_HOME_SENSITIVITY = 0.75

_Z = 1.96
_NOTABLE_LOSS = 0.05
_MIN_SOURCE_PATIENTS = 10


class ValidationThresholds(FrozenModel):
    min_patients: int = Field(30, ge=1)
    """A model that was validated on fewer patients cannot pass."""
    min_kappa: float = Field(0.4, ge=-1, le=1)
    """The least linear kappa that passes."""
    max_drop: float = Field(0.0, ge=0, le=2)
    """How far that may be below the serving model's."""
    min_sensitivity: float = Field(0.0, ge=0, le=1)
    """The least [share of dense breasts found](../models.md#the-dense-line). `densa init` writes
    0.75."""

    @property
    def min_source_patients(self) -> int:
        """How many patients validate a model on a device, or on a kind of image from it."""
        return min(_MIN_SOURCE_PATIENTS, self.min_patients)


class DenseMetrics(FrozenModel):
    """Metrics for dense (c, d) against not dense (a, b). Each is None without studies for it.

    The sensitivity's interval is Wilson's, in which each dense patient counts once.
    """

    accuracy: float | None
    sensitivity: float | None
    specificity: float | None
    sensitivity_interval: ConfidenceInterval | None = None

    @classmethod
    def of(cls, agreement: Agreement, dense_patients: int | None = None) -> Self:
        first_dense = Density.C.grade
        not_dense, dense = agreement.confusion[:first_dense], agreement.confusion[first_dense:]
        true_negatives = sum(sum(row[:first_dense]) for row in not_dense)
        true_positives = sum(sum(row[first_dense:]) for row in dense)
        dense_studies = sum(map(sum, dense))
        sensitivity = _share(true_positives, dense_studies)
        return cls(
            accuracy=_share(true_negatives + true_positives, agreement.studies),
            sensitivity=sensitivity,
            specificity=_share(true_negatives, sum(map(sum, not_dense))),
            sensitivity_interval=(
                None
                if sensitivity is None
                else _wilson_interval(sensitivity, dense_patients or dense_studies)
            ),
        )


class BorderlineCounts(FrozenModel):
    """Studies that are ``marked`` borderline, ``errors`` across the dense threshold, and both."""

    marked: int
    errors: int
    caught: int


class ValidationMetrics(FrozenModel):
    """A model's agreement with the radiologists. ``interval`` is its kappa's.

    Studies are scored as they are served, also in ``devices``. In ``kinds``, each kind of image
    from each device is scored alone, even where a true 2D image would be served in its place.
    """

    agreement: Agreement
    interval: ConfidenceInterval | None = None
    dense: DenseMetrics | None = None
    borderline: BorderlineCounts | None = None
    devices: dict[str, Agreement] = Field(default_factory=dict)
    kinds: dict[ImageKind, dict[str, Agreement]] = Field(default_factory=dict)

    @property
    def sources(self) -> dict[ImageSource, Agreement]:
        """A report from before kinds were recorded counts for 2D images only."""
        kinds = self.kinds or {ImageKind.TRUE_2D: self.devices}
        return {
            ImageSource(device, kind): agreement
            for kind, devices in kinds.items()
            for device, agreement in devices.items()
        }


class BaselineMetrics(ValidationMetrics):
    """Another model, on the patients that neither it nor the validated one was trained on.

    ``ours`` is the validated model on those, and ``gain`` its kappa minus this one's. With
    ``same_scores``, the two differ only in where their dense threshold lies.
    """

    id: str
    gain: ConfidenceInterval | None
    ours: ValidationMetrics | None = None
    same_scores: bool = False


class ValidationReport(ValidationMetrics):
    """On the ``cohort`` of patients: those that the model never saw, or in doubt the test patients.

    ``serving`` names the other model that served meanwhile, and ``beside`` has its figures.
    ``before`` has the parent's, for a model that was made at this site.
    """

    format: Literal[1] = 1
    validated_at: str
    backend: str
    cohort: Literal["test", "unseen"] = "test"
    cross_validated: bool = False
    serving: str | None = None
    beside: BaselineMetrics | None = None
    before: BaselineMetrics | None = None

    @property
    def patients_in_words(self) -> str:
        kind = "test patients" if self.cohort == "test" else "patients that it never saw"
        kind = "patients, by cross-validation" if self.cross_validated else kind
        return f"{self.agreement.patients} {kind}"

    def objection(self, thresholds: ValidationThresholds) -> str | None:
        """Return why the model fails validation, or None if it passes."""
        kappa = self.agreement.kappa
        if self.agreement.patients < thresholds.min_patients:
            return (
                f"it was validated on {self.patients_in_words}, "
                f"and validation.min_patients is {thresholds.min_patients}"
            )
        if kappa is None:
            return "its kappa is undefined, since all of the patients have one category"
        if kappa < thresholds.min_kappa:
            return f"its kappa is {kappa:.2f}, and validation.min_kappa is {thresholds.min_kappa}"
        interval = self._dense.sensitivity_interval
        if interval and interval[1] < thresholds.min_sensitivity:
            return self._low_sensitivity_message(thresholds)
        if self.beside and not self.beside.same_scores:
            ours, theirs = (self.beside.ours or self).agreement.kappa, self.beside.agreement.kappa
            if ours is not None and theirs is not None and ours < theirs - thresholds.max_drop:
                return (
                    f"its kappa of {ours:.3f} is worse than the {theirs:.3f} "
                    f"of model {self.serving}"
                )
        return None

    def warnings(self, thresholds: ValidationThresholds) -> list[str]:
        """List the findings that do not fail a model, but should be known before it serves."""
        return self.dense_warnings(thresholds) + self.kind_warnings(thresholds)

    def dense_warnings(self, thresholds: ValidationThresholds) -> list[str]:
        sensitivity, interval = self._dense.sensitivity, self._dense.sensitivity_interval
        warnings = []
        if (
            sensitivity is not None
            and interval
            and sensitivity < thresholds.min_sensitivity <= interval[1]
        ):
            warnings.append(self._low_sensitivity_message(thresholds))
        for baseline in {each.id: each for each in (self.before, self.beside) if each}.values():
            ours = DenseMetrics.of((baseline.ours or self).agreement).sensitivity
            theirs = DenseMetrics.of(baseline.agreement).sensitivity
            if ours is not None and theirs is not None and ours < theirs - _NOTABLE_LOSS:
                warnings.append(
                    f"it finds {ours:.0%} of the dense breasts, where model {baseline.id} "
                    f"finds {theirs:.0%}"
                )
        return warnings

    def kind_warnings(self, thresholds: ValidationThresholds) -> list[str]:
        """List the weak kinds of image. The overall kappa may rest on true 2D images alone."""
        return [
            f"its kappa on {source.name} is {each.kappa:.2f}, "
            f"and validation.min_kappa is {thresholds.min_kappa}"
            for source, each in self.sources.items()
            if len(self.kinds) > 1
            and each.patients >= thresholds.min_source_patients
            and each.kappa is not None
            and each.kappa < thresholds.min_kappa
        ]

    @property
    def _dense(self) -> DenseMetrics:
        """An older report has no interval of its own."""
        is_complete = self.dense and self.dense.sensitivity_interval
        return self.dense if self.dense and is_complete else DenseMetrics.of(self.agreement)

    def _low_sensitivity_message(self, thresholds: ValidationThresholds) -> str:
        low, high = self._dense.sensitivity_interval or (0, 1)
        return (
            f"it finds {self._dense.sensitivity:.0%} ({low:.0%} to {high:.0%}) of the dense "
            f"breasts, and validation.min_sensitivity is {thresholds.min_sensitivity}"
        )


def _wilson_interval(share: float, count: int) -> ConfidenceInterval:
    spread = _Z**2 / count
    middle, half = share + spread / 2, _Z * sqrt((share * (1 - share) + spread / 4) / count)
    low, high = (middle - half) / (1 + spread), (middle + half) / (1 + spread)
    return max(min(low, share), 0), min(max(high, share), 1)


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
