"""The score: where a breast lies on a continuous scale from 0 (a) to 3 (d)."""

import numpy as np

from birads.calibration import Floats, cumulative_logits
from birads.density import GRADES, Density

MAX_SCORE = GRADES - 1

# With two decimals, a score then never lies on a cut point, where ways of rounding differ.
_MAX_OFFSET = 0.49
_MIN_WIDTH = 1e-9


def density_score(distribution: Floats, category: Density, dense_threshold: float = 0.5) -> float:
    """Return a score with two decimals, which rounds to the grade of ``category``.

    The cut points are 0.5, 1.5 and 2.5. Between two of them, the score is linear in the log odds
    by which each was passed. Beyond the outer ones, it keeps the slope of the category next to it.
    """
    logits, grade = cumulative_logits(distribution), category.grade
    margins = logits - [0, np.log(dense_threshold / (1 - dense_threshold)), 0]
    if category is Density.A:
        cut, width = 0, logits[0] - logits[1]
    elif category is Density.D:
        cut, width = 2, logits[1] - logits[2]
    else:
        cut, width = grade - 1, margins[grade - 1] - margins[grade]
    score = cut + 0.5 + float(margins[cut] / max(width, _MIN_WIDTH))
    lowest, highest = max(grade - _MAX_OFFSET, 0), min(grade + _MAX_OFFSET, MAX_SCORE)
    return round(float(min(max(score, lowest), highest)), 2)
