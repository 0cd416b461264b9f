"""Read attributes as devices really write them: absent, empty, padded or with several values."""

import math

from pydicom.dataset import Dataset
from pydicom.multival import MultiValue

_MAX_TEXT = 256
_MAX_VALUES = 16


def texts(dataset: Dataset, keyword: str) -> list[str]:
    value = dataset.get(keyword)
    if value is None:
        return []
    values = value if isinstance(value, MultiValue | list) else [value]
    return [str(each).strip(" \0")[:_MAX_TEXT] for each in values[:_MAX_VALUES]]


def text(dataset: Dataset, keyword: str) -> str:
    return "\\".join(texts(dataset, keyword))


def term(dataset: Dataset, keyword: str) -> str:
    """A code string, upper-cased."""
    return text(dataset, keyword).upper()


def numbers(dataset: Dataset, keyword: str) -> list[float]:
    """An attribute's numbers, or none if any of them is not a finite number."""
    try:
        values = [float(each) for each in texts(dataset, keyword)]
    except ValueError:
        return []
    return values if all(map(math.isfinite, values)) else []


def number(dataset: Dataset, keyword: str, default: float) -> float:
    return next(iter(numbers(dataset, keyword)), default)


def items(dataset: Dataset, keyword: str) -> list[Dataset]:
    return [item for item in dataset.get(keyword) or () if isinstance(item, Dataset)]
