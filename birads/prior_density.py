"""A patient's earlier densities, as a summary image lists them."""

from dataclasses import dataclass
from datetime import date
from typing import Literal

from birads.density import Density

MAX_LISTED_PRIORS = 5


@dataclass(frozen=True)
class PriorDensity:
    """``density`` and ``score`` are Densa's, from that ``revision``. ``label`` is a reader's."""

    study_uid: str
    day: date | None
    status: Literal["assessed", "pending", "withheld", "not_assessed"]
    revision: int
    density: Density | None
    score: float | None
    label: Density | None


@dataclass(frozen=True)
class PriorDensities:
    """``listed`` has the newest of ``total`` earlier studies, newest first."""

    listed: tuple[PriorDensity, ...] = ()
    total: int = 0
