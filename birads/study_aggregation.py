"""Aggregate images to a study: a breast is the mean of its images, and the denser decides."""

from collections.abc import Sequence

import numpy as np

from birads.calibration import Floats, category_probabilities
from birads.cohort import Cohort, served_images, studies_of
from birads.density import GRADES, Density
from birads.density_score import density_score
from birads.few_views import widen
from birads.header import Laterality
from birads.manifest import Calibration, DenseThreshold

DEFAULT_DENSE_THRESHOLD = DenseThreshold()

_BORDERLINE_MARGIN = 0.1


def median_category(
    distribution: Floats, dense_threshold: DenseThreshold = DEFAULT_DENSE_THRESHOLD
) -> Density:
    """Return the median category, with the dense threshold deciding between b and c.

    Categories are ordered, so the median has a smaller expected error than the most likely one.
    """
    up_to_a, up_to_b, up_to_c = distribution.cumsum()[:-1]
    if up_to_b < 1 - dense_threshold.threshold:
        return Density.D if up_to_c < 0.5 else Density.C
    return Density.B if up_to_a < 0.5 else Density.A


def breast_score(
    distribution: Floats, dense_threshold: DenseThreshold = DEFAULT_DENSE_THRESHOLD
) -> float:
    category = median_category(distribution, dense_threshold)
    return density_score(distribution, category, dense_threshold.threshold)


def is_borderline(
    distribution: Floats, dense_threshold: DenseThreshold = DEFAULT_DENSE_THRESHOLD
) -> bool:
    """Whether it is near the dense threshold, or closer than 60 to 40 on another boundary."""
    up_to_a, up_to_b, up_to_c = distribution.cumsum()[:-1]
    sides = (1 - up_to_b) * (1 - dense_threshold.threshold), up_to_b * dense_threshold.threshold
    is_near_threshold = max(sides) < dense_threshold.borderline_odds * min(sides)
    return bool(
        is_near_threshold or min(abs(up_to_a - 0.5), abs(up_to_c - 0.5)) < _BORDERLINE_MARGIN
    )


def borderline_neighbour(density: Density, distribution: Floats) -> Density:
    """Return a borderline study's second category: across b and c, unless a or d is close."""
    outer, across = (Density.D, Density.B) if density.dense else (Density.A, Density.C)
    if density is outer:
        return Density.C if density.dense else Density.B
    return outer if distribution[outer.grade] > 0.5 - _BORDERLINE_MARGIN else across


def is_near_cut_point(distribution: Floats, dense_threshold: DenseThreshold) -> bool:
    """Whether a small error in the scores could change the category: 60 to 40 on any boundary."""
    return is_borderline(distribution, DenseThreshold(threshold=dense_threshold.threshold))


def breast_means(values: Floats, lateralities: Sequence[Laterality]) -> dict[Laterality, Floats]:
    """Average the images' values, scores or distributions, for each breast."""
    return {
        laterality: values[[each == laterality for each in lateralities]].mean(axis=0)
        for laterality in sorted(set(lateralities))
    }


def breast_distributions(
    images: Floats,
    views: Sequence[tuple[Laterality, str | None]],
    dense_threshold: DenseThreshold = DEFAULT_DENSE_THRESHOLD,
) -> dict[Laterality, Floats]:
    """Return the probabilities that are served for each breast, given each image's side and view.

    A view that was repeated counts once. If the views are unknown, each side has up to two.
    """
    sides = [side for side, _ in views]
    count = len(
        {(side, view or sides[:row].count(side) % 2) for row, (side, view) in enumerate(views)}
    )
    breasts = breast_means(images, sides)
    for side, mean in breasts.items():
        wider = widen(mean, count, dense_threshold.threshold)
        # On a cut point itself, a rounding error could change the category.
        if median_category(wider, dense_threshold) is median_category(mean, dense_threshold):
            breasts[side] = wider
    return breasts


def denser_breast(
    breasts: dict[Laterality, Floats], dense_threshold: DenseThreshold = DEFAULT_DENSE_THRESHOLD
) -> Floats:
    """Return the distribution of the breast with the higher score, or else the higher mean."""
    return max(
        breasts.values(),
        key=lambda one: (breast_score(one, dense_threshold), one @ np.arange(GRADES)),
    )


def study_grades(cohort: Cohort) -> list[int]:
    """Return the radiologist's category for each study of a cohort."""
    return [cohort[images[0]].grade for images in studies_of(cohort)]


def study_scores(cohort: Cohort, scores: Floats) -> Floats:
    """Return each study's score, which is that of its denser breast."""
    return np.array([max(map(float, each.values())) for each in _breasts(cohort, scores)])


def predicted_grades(cohort: Cohort, scores: Floats, calibration: Calibration) -> list[int]:
    """Return the category that would be served for each study."""
    studies = study_distributions(cohort, category_probabilities(scores, calibration))
    return [median_category(each).grade for each in studies]


def study_distributions(
    cohort: Cohort, images: Floats, dense_threshold: DenseThreshold = DEFAULT_DENSE_THRESHOLD
) -> list[Floats]:
    """Aggregate the images' probabilities to those that would be served for each study."""
    views = [(each.laterality, each.view) for each in cohort]
    studies = (
        breast_distributions(images[rows], [views[row] for row in rows], dense_threshold)
        for rows in served_images(cohort)
    )
    return [denser_breast(each, dense_threshold) for each in studies]


def _breasts(cohort: Cohort, values: Floats) -> list[dict[Laterality, Floats]]:
    return [
        breast_means(values[images], [cohort[image].laterality for image in images])
        for images in served_images(cohort)
    ]
