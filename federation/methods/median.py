"""The median of each value (Yin et al., ICML 2018, arXiv:1803.01498). Every site counts once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from federation.methods.base import Method


class Median(Method):
    title = "median"

    @property
    def least_sites(self) -> int:
        return 3

    def combine(self, values: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(np.median(values, axis=0))
