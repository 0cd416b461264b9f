"""Densa's public Python API. Every other package in the distribution is private.

>>> import densa
>>> for result in densa.predict("model", ["study"]):  # doctest: +SKIP
...     print(result.accession_number, result.density)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from birads.density import Density
    from birads.errors import DensaError
    from birads.result import Result
    from densa._predict import predict
    from federation.methods.base import Method

__all__ = ["DensaError", "Density", "Method", "Result", "predict"]

_HOMES = {
    "DensaError": "birads.errors",
    "Density": "birads.density",
    "Method": "federation.methods.base",
    "Result": "birads.result",
    "predict": "densa._predict",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'densa' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
