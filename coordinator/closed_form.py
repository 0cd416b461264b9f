"""A head from the sites' sums, and a calibration from their histograms."""

import numpy as np

from birads import calibration
from birads.density import GRADES
from birads.errors import DensaError
from birads.manifest import Calibration
from birads.split import Split
from coordinator.aggregation import Sum
from coordinator.exchange import Exchange
from federation import ridge
from federation.arrays import Arrays
from federation.network import DensityNetwork
from federation.protocol import Output


def solve(network: DensityNetwork, sums: Arrays, penalty: float) -> Arrays:
    """The standardisation and the global head."""
    try:
        with np.errstate(all="ignore"):
            head = network.head.like(ridge.solve(sums, penalty))
        if all(np.isfinite(each).all() for each in head.values()):
            return head
    except np.linalg.LinAlgError:
        pass
    raise DensaError(
        "The sites' sums have no solution.", "Check that every site runs the same release of Densa."
    )


def as_site_head(solution: Arrays, weights: Arrays) -> Arrays:
    """What must be added to the global head of ``weights`` for the sum to be the solution."""
    slopes = solution["head.weight"] / solution["feature_deviation"]
    bias = solution["head.bias"] + slopes @ (weights["feature_mean"] - solution["feature_mean"])
    return {
        "site_head.weight": slopes * weights["feature_deviation"] - weights["head.weight"],
        "site_head.bias": bias - weights["head.bias"],
    }


def calibrate(
    exchange: Exchange, number: int, weights: Arrays, states: tuple[str, ...] = ()
) -> Calibration:
    def histogram(split: Split) -> calibration.Floats:
        total, is_training = Sum({"counts": (GRADES, calibration.BINS)}, True), split is Split.TRAIN
        exchange.gather(
            *(Output.HISTOGRAM, split, number, weights, total, is_training),
            quiet=not is_training,
            states=states,
        )
        return total.total["counts"]

    training, validation = histogram(Split.TRAIN), histogram(Split.VALIDATION)
    if not validation.any():
        exchange.note("Without validation patients, the probabilities are not calibrated.")
    return calibration.fit(training, validation)
