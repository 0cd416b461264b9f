"""What validation found, and the floors that a model must clear."""

from typing import Literal, Self

from pydantic import Field

from birads.density import Density
from birads.metrics import Agreement
from birads.value import Value

Interval = tuple[float, float]
"""The middle 95% of 1,000 resamplings of the patients."""


class Floors(Value):
    min_patients: int = Field(30, ge=1)
    """Fewer test patients cannot pass a model."""
    min_kappa: float = Field(0.4, ge=-1, le=1)
    """The least linear kappa that passes."""
    max_drop: float = Field(0.0, ge=0, le=2)
    """How far that may be below the serving model's."""


class Dense(Value):
    """Shares of studies that are right about c or d against a or b. Without such studies, None."""

    accuracy: float | None
    sensitivity: float | None
    specificity: float | None

    @classmethod
    def of(cls, agreement: Agreement) -> Self:
        cut = Density.C.grade
        sparse, dense = agreement.confusion[:cut], agreement.confusion[cut:]
        cleared, found = sum(sum(row[:cut]) for row in sparse), sum(sum(row[cut:]) for row in dense)
        return cls(
            accuracy=_share(cleared + found, agreement.studies),
            sensitivity=_share(found, sum(map(sum, dense))),
            specificity=_share(cleared, sum(map(sum, sparse))),
        )


class Figures(Value):
    """A model's agreement with the radiologists. ``interval`` is its kappa's."""

    agreement: Agreement
    interval: Interval | None = None
    dense: Dense | None = None
    devices: dict[str, Agreement] = Field(default_factory=dict)


class Rival(Figures):
    """The serving model on the same patients. ``gain`` is the other one's kappa less this one's."""

    id: str
    gain: Interval | None


class Report(Figures):
    """On this site's test patients. ``serving`` names the other model that served meanwhile."""

    format: Literal[1] = 1
    validated_at: str
    backend: str
    serving: str | None = None
    beside: Rival | None = None

    def objection(self, floors: Floors) -> str | None:
        """Say why this does not pass, or None if it does."""
        patients, kappa = self.agreement.patients, self.agreement.kappa
        if patients < floors.min_patients:
            return (
                f"it was validated on {patients} test patients, "
                f"and validation.min_patients is {floors.min_patients}"
            )
        if kappa is None:
            return "its kappa is undefined, since all test patients have one category"
        if kappa < floors.min_kappa:
            return f"its kappa is {kappa:.2f}, and validation.min_kappa is {floors.min_kappa}"
        theirs = self.beside.agreement.kappa if self.beside else None
        if theirs is not None and kappa < theirs - floors.max_drop:
            return (
                f"its kappa of {kappa:.3f} is worse than the {theirs:.3f} of model {self.serving}"
            )
        return None


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
