"""Widen the probabilities of a study that has fewer than the four standard views."""

import numpy as np

from birads.calibration import Floats, cumulative_logits, ordinal_probabilities

USUAL_VIEWS = 4

SCORE_SPREADS = {1: 0.20, 2: 0.13, 3: 0.09}
"""For a number of views, the root mean square distance of their score from that of all four.

benchmarks/few_views.py has measured them on real mammograms.
"""


def widen(distribution: Floats, views: int, dense_threshold: float = 0.5) -> Floats:
    """Raise the temperature, so that the variance grows by that which the missing views cause.

    That moves all log odds towards 0, and so crosses no cut point. Where it would move them towards
    a site's own dense threshold, their distance from that shrinks by the same factor instead.
    """
    if views not in SCORE_SPREADS:
        return distribution
    logits = cumulative_logits(distribution)
    spread = SCORE_SPREADS[views] * (logits[0] - logits[2]) / 2
    factor = 1 / np.sqrt(1 + 3 * (spread / np.pi) ** 2)  # the logistic variance is pi**2 / 3
    line = np.log(dense_threshold / (1 - dense_threshold))
    if line * logits[1] > 0 and abs(line) <= abs(logits[1]):
        factor += (1 - factor) * line / logits[1]
    return ordinal_probabilities(factor * logits)
