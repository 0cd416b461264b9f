"""Fit a site's own heads and cut points on top of a model, in closed form and without torch.

A ridge regression on the model's residuals gives one correction for the whole site, and a further
one for each device and kind of image that has the patients. It is solved in its dual form, which
also gives each patient's leave-one-out score.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from birads import calibration
from birads.calibration import Floats
from birads.cohort import UNLABELLED, Cohort, served_images, split_by_kind
from birads.density import GRADES
from birads.header import ImageKind
from birads.image_scores import ImageScores
from birads.manifest import MAX_DEVICE_HEADS, Calibration, LocalHead, LocalHeads, Manifest
from birads.study_aggregation import study_scores

MIN_PATIENTS = 30
"""The fewest patients that a site, or a device with a head of its own, must have."""
MAX_LABELLED, MAX_UNLABELLED = 2000, 500
"""The most studies that a fit uses. Its time grows with the cube of the labelled ones."""
FOLDS = 10

# The shares of a to d in screening, for a model that does not state its federation's.
_DEFAULT_MIX = (0.1, 0.4, 0.4, 0.1)
_DEFAULT_TEMPERATURE = 0.25
_DEFAULT_PENALTY = 1.0
# Prior variances of the offsets. They are so wide that a few patients overrule them.
_SITE_OFFSET, _DEVICE_OFFSET = 10.0, 1.0
_MIN_UNSEEN_STUDIES = 20

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class HeadPrior:
    """The prior of a local head. A ridge penalty is measured in patients per feature."""

    feature_deviation: Floats
    mix: Sequence[float]
    temperature: float
    penalties: Sequence[float] = (_DEFAULT_PENALTY,)

    @classmethod
    def of(cls, manifest: Manifest) -> "HeadPrior":
        """Take the prior from a model. If its job trained site heads, use that job's penalty."""
        training = manifest.training
        heads = training.job.get("site_heads")
        penalty = heads.get("own_penalty") if isinstance(heads, dict) else None
        return cls(
            np.maximum(training.feature_deviation, 1e-6),
            training.mix or _DEFAULT_MIX,
            manifest.calibration_for(None).temperature,
            (penalty if isinstance(penalty, int | float) and penalty > 0 else _DEFAULT_PENALTY,),
        )

    @classmethod
    def from_scratch(cls, features: NDArray[np.float32]) -> "HeadPrior":
        """Return a prior for a site without a model, with several penalties to choose from."""
        std = features.std(axis=0, dtype=np.float64)
        deviation = std.clip(min=max(0.05 * float(np.median(std)), 1e-6))
        return cls(deviation, _DEFAULT_MIX, _DEFAULT_TEMPERATURE, (1 / 64, 1 / 16, 1 / 4, 1.0, 4.0))


class HeadFitter:
    """``cohort`` has labelled and unlabelled images, and ``outputs`` a row for each.

    The graph was trained on the ``seen`` patients, so their scores are too optimistic for fitting
    cut points. With ``by_kind``, each kind of image in a study is fitted as a study of its own, and
    each kind from a device as a device of its own.
    """

    def __init__(
        self,
        cohort: Cohort,
        outputs: ImageScores,
        prior: HeadPrior,
        seen: Collection[str] = (),
        *,
        by_kind: bool = True,
    ) -> None:
        self._by_kind = by_kind and any(each.kind is not ImageKind.TRUE_2D for each in cohort)
        first_served = {images[0] for images in served_images(cohort)}
        cohort = split_by_kind(cohort) if self._by_kind else cohort
        self._cohort, self._outputs, self._prior = cohort, outputs, prior
        studies = served_images(cohort)
        first_images = [cohort[images[0]] for images in studies]
        self._is_served = np.array([not first_served.isdisjoint(images) for images in studies])
        self._image_devices = np.array(
            [each.source.name if self._by_kind else each.source.device for each in cohort]
        )
        self._patients = np.array([each.patient for each in first_images])
        self._grades = np.array([each.grade for each in first_images])
        self._devices = self._image_devices[[images[0] for images in studies]]
        self._is_labelled: Mask = self._grades != UNLABELLED
        self._is_unseen = np.array([each.patient not in seen for each in first_images])
        self._scores = np.array([outputs.scores[images].mean() for images in studies])
        means = np.array([outputs.features[images].mean(axis=0) for images in studies], np.float64)
        self._centre = means.mean(axis=0)
        self._features = (means - self._centre) / prior.feature_deviation
        self._gram = self._features @ self._features.T / means.shape[1]
        self._devices_with_heads = self._choose_devices()

    def fit(self, left_out: Collection[str] = ()) -> LocalHeads:
        is_included = ~np.isin(self._patients, list(left_out))
        rows = np.flatnonzero(is_included & self._is_labelled)
        solutions = (self._solve(rows, each) for each in self._prior.penalties)
        _, penalty, duals, errors = min(solutions, key=itemgetter(0))
        weights, biases = self._heads(rows, duals, penalty)
        scores = self._study_scores(weights, biases)
        # A dual is the residual over the study's noise. This gives the leave-one-out scores.
        scores[rows] += duals * self._noise(rows) - errors
        heads = {
            device: LocalHead(
                weights=weights[device].tolist(),
                bias=biases[device],
                calibration=self._calibrate(scores, is_included & self._is_on(device)),
            )
            for device in weights
        }
        return LocalHeads(
            origin="adaptation",
            patients=len(set(self._patients[rows])),
            default=heads[None],
            devices={device: heads[device] for device in self._devices_with_heads},
            by_kind=self._by_kind,
        )

    def folds(self) -> Iterator[tuple[set[str], LocalHeads]]:
        """Yield each stratified fold's patients, and the heads from a fit without them."""
        labelled = self._is_labelled
        grades = dict(zip(self._patients[labelled], self._grades[labelled], strict=True))
        by_grade = sorted(grades, key=lambda patient: (grades[patient], patient))
        for start in range(min(FOLDS, len(by_grade))):
            fold = set(by_grade[start::FOLDS])
            yield fold, self.fit(fold)

    def cross_validate(self, cohort: Cohort, outputs: ImageScores) -> Floats:
        """Return each image's out-of-fold probabilities, or NaN if its patient is in no fold."""
        probabilities = np.full((len(cohort), GRADES), np.nan)
        for patients, heads in self.folds():
            rows = np.flatnonzero([example.patient in patients for example in cohort])
            sources = [cohort[row].source for row in rows]
            probabilities[rows] = outputs[rows].local_probabilities(heads, sources)
        return probabilities

    def _choose_devices(self) -> list[str]:
        """List the devices that get their own head. A site with a single device needs none."""
        labelled = self._is_labelled
        pairs = set(zip(self._devices[labelled], self._patients[labelled], strict=True))
        counts = Counter(str(device) for device, _ in sorted(pairs))
        largest = counts.most_common(MAX_DEVICE_HEADS) if len(set(self._devices)) > 1 else []
        return [device for device, patients in largest if patients >= MIN_PATIENTS]

    def _is_on(self, device: str | None) -> Mask:
        """Select a device's studies. For None, select each study of the site once."""
        return self._is_served if device is None else self._devices == device

    def _noise(self, rows: NDArray[Any]) -> Floats:
        """Return each study's noise variance, such that all patients have the same weight."""
        _, owners, counts = np.unique(self._patients[rows], return_inverse=True, return_counts=True)
        return counts[owners].astype(np.float64)

    def _share_of_site(self) -> float:
        """Return the share of a correction's prior variance that all devices have in common."""
        return 0.5 if self._devices_with_heads else 1.0

    def _solve(self, rows: NDArray[Any], penalty: float) -> tuple[float, float, Floats, Floats]:
        """Return the sum of squared leave-one-out errors, the penalty, the duals and the errors."""
        devices, patients = self._devices[rows], self._patients[rows]
        is_same_device = (devices[:, None] == devices) & np.isin(devices, self._devices_with_heads)
        gram, share = self._gram[np.ix_(rows, rows)] / penalty, self._share_of_site()
        kernel = (
            share * gram + _SITE_OFFSET + is_same_device * ((1 - share) * gram + _DEVICE_OFFSET)
        )
        inverse = np.linalg.inv(kernel + np.diag(self._noise(rows)))
        duals = inverse @ (self._grades[rows] - self._scores[rows])
        errors = duals / inverse.diagonal()
        for patient in set(patients[self._noise(rows) > 1]):
            own = np.flatnonzero(patients == patient)
            errors[own] = np.linalg.solve(inverse[np.ix_(own, own)], duals[own])
        return float(errors @ errors), penalty, duals, errors

    def _heads(
        self, rows: NDArray[Any], duals: Floats, penalty: float
    ) -> tuple[dict[str | None, Floats], dict[str | None, float]]:
        """Return weights and biases for unstandardised features, by device. None is the site."""
        scale = penalty * len(self._centre) * self._prior.feature_deviation
        share = self._share_of_site()
        weights: dict[str | None, Floats] = {None: share * duals @ self._features[rows] / scale}
        offsets: dict[str | None, float] = {None: _SITE_OFFSET * duals.sum()}
        for device in self._devices_with_heads:
            own = duals * self._is_on(device)[rows]
            weights[device] = weights[None] + (1 - share) * own @ self._features[rows] / scale
            offsets[device] = offsets[None] + _DEVICE_OFFSET * own.sum()
        return weights, {key: float(offsets[key] - weights[key] @ self._centre) for key in weights}

    def _study_scores(
        self, weights: dict[str | None, Floats], biases: dict[str | None, float]
    ) -> Floats:
        devices, features = self._image_devices, self._outputs.features
        corrections = features @ weights[None] + biases[None]
        for device in self._devices_with_heads:
            corrections[devices == device] = (
                features[devices == device] @ weights[device] + biases[device]
            )
        return study_scores(self._cohort, self._outputs.scores + corrections)

    def _calibrate(self, scores: Floats, selected: Mask) -> Calibration:
        if (selected & self._is_unseen & self._is_labelled).sum() >= _MIN_UNSEEN_STUDIES:
            selected = selected & self._is_unseen
        return calibration.fit_site_calibration(
            scores[selected & self._is_labelled],
            self._grades[selected & self._is_labelled],
            scores[selected & ~self._is_labelled],
            self._prior.mix,
            self._prior.temperature,
        )
