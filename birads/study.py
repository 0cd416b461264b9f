"""From images to breasts to the study: a breast is the mean of its images, the denser decides."""

from collections.abc import Sequence

import numpy as np

from birads.calibration import Floats, probabilities
from birads.cohort import Cohort, studies_of
from birads.density import GRADES, Density
from birads.header import Side
from birads.manifest import Calibration

_BORDERLINE_MARGIN = 0.1


def category(distribution: Floats) -> Density:
    """The median category. Categories are ordered, so it errs by less than the likeliest one."""
    return Density.of_grade(int((distribution.cumsum()[:-1] < 0.5).sum()))


def is_borderline(distribution: Floats) -> bool:
    """Whether the odds across a boundary between two categories are closer than 60 to 40."""
    return bool((abs(distribution.cumsum()[:-1] - 0.5) < _BORDERLINE_MARGIN).any())


def breast_means(values: Floats, sides: Sequence[Side]) -> dict[Side, Floats]:
    """Average the images' values, scores or distributions, for each breast."""
    return {
        side: values[[each == side for each in sides]].mean(axis=0) for side in sorted(set(sides))
    }


def denser(breasts: dict[Side, Floats]) -> Floats:
    """The distribution of the breast with the higher category, or in a tie the higher mean."""
    return max(breasts.values(), key=lambda one: (category(one).grade, one @ np.arange(GRADES)))


def study_grades(cohort: Cohort) -> list[int]:
    """The radiologist's category for each study of a cohort."""
    return [cohort[images[0]].grade for images in studies_of(cohort)]


def study_scores(cohort: Cohort, scores: Floats) -> Floats:
    """The score that decides each study: that of its denser breast."""
    return np.array([max(map(float, each.values())) for each in _breasts(cohort, scores)])


def predicted_grades(cohort: Cohort, scores: Floats, calibration: Calibration) -> list[int]:
    """The category that would be served for each study."""
    return [category(each).grade for each in study_distributions(cohort, scores, calibration)]


def study_distributions(cohort: Cohort, scores: Floats, calibration: Calibration) -> list[Floats]:
    """The probabilities that would be served for each study."""
    return [denser(each) for each in _breasts(cohort, probabilities(scores, calibration))]


def _breasts(cohort: Cohort, values: Floats) -> list[dict[Side, Floats]]:
    return [
        breast_means(values[images], [cohort[image].laterality for image in images])
        for images in studies_of(cohort)
    ]
