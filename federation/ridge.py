"""Round 0 in closed form: sites send sums, and one ridge regression on them equals pooled training.

The method is Fed3R (Fani et al., ICML 2024, arXiv:2406.01116).
"""

import numpy as np
from numpy.typing import ArrayLike

from birads.calibration import Floats
from federation.arrays import Arrays, Shapes

# A feature that hardly varies must not be magnified into noise.
_DEVIATION_FLOOR = 0.05


def shapes(width: int, classes: int | None = None) -> Shapes:
    """What a site sends: X'X and X'y, where X has a last column of ones.

    y is the category, or for classes without an order a row with a one for the class.
    """
    return {"xx": (width + 1, width + 1), "xy": (width + 1, classes) if classes else (width + 1,)}


def sums(features: ArrayLike, grades: ArrayLike, weights: ArrayLike) -> Arrays:
    """The sums over some images. Those of several batches or sites add up."""
    rows = np.pad(np.asarray(features, np.float64), ((0, 0), (0, 1)), constant_values=1)
    weighted = rows.T * np.asarray(weights)
    return {"xx": weighted @ rows, "xy": weighted @ np.asarray(grades, np.float64)}


def solve(total: Arrays, ridge: float) -> Arrays:
    """Return the standardisation and the head, under the names that the network gives them."""
    moments = total["xx"] / total["xx"][-1, -1]
    products = total["xy"].reshape(len(moments), -1) / total["xx"][-1, -1]
    mean, mean_grade = moments[-1, :-1], products[-1]
    covariance = moments[:-1, :-1] - np.outer(mean, mean)
    spread = np.sqrt(covariance.diagonal().clip(min=0))
    deviation = spread.clip(min=max(_DEVIATION_FLOOR * float(np.median(spread)), 1e-6))
    slopes = np.linalg.solve(
        covariance / np.outer(deviation, deviation) + ridge * np.eye(len(mean)),
        (products[:-1] - np.outer(mean, mean_grade)) / deviation[:, np.newaxis],
    )
    head = {
        "feature_mean": mean,
        "feature_deviation": deviation,
        "head.weight": slopes.T,
        "head.bias": mean_grade,
    }
    return {name: each.astype(np.float32, order="C") for name, each in head.items()}


def scores(features: ArrayLike, head: Arrays) -> Floats:
    """What a head on squared error makes of these features."""
    standard = (np.asarray(features, np.float64) - head["feature_mean"]) / head["feature_deviation"]
    return np.asarray(standard @ head["head.weight"][0] + head["head.bias"][0])
