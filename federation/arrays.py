"""Named arrays, and the check that every receiver of them makes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
Shapes = Mapping[str, tuple[int, ...]]

# Weights are float32, in which anything larger is infinite.
_LARGEST = np.finfo(np.float32).max


def mismatch(arrays: Arrays, shapes: Shapes) -> str | None:
    """Say how the arrays differ from exactly these shapes, filled with finite numbers."""
    if missing := sorted(shapes.keys() - arrays.keys()):
        return f"{missing[0]} is missing"
    if unknown := sorted(arrays.keys() - shapes.keys()):
        return f"{unknown[0][:60]!r} does not belong"
    for name, shape in shapes.items():
        array = arrays[name]
        if array.shape != shape:
            return f"{name} has the shape {array.shape}, not {shape}"
        if array.dtype.kind != "f":
            return f"{name} holds {array.dtype}, not floating-point numbers"
        if not (abs(array) <= _LARGEST).all():
            return f"{name} holds NaN or infinity"
    return None
