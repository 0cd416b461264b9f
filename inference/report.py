"""What validation found, and the floors that a model must clear."""

from typing import Literal

from pydantic import Field

from birads.metrics import Agreement
from birads.value import Value


class Floors(Value):
    min_patients: int = Field(30, ge=1, description="Fewer test patients cannot pass a model.")
    min_kappa: float = Field(0.4, ge=-1, le=1, description="The least linear kappa that passes.")


class Report(Value):
    """A model's agreement with the radiologists, on this site's test patients."""

    format: Literal[1] = 1
    validated_at: str
    backend: str
    agreement: Agreement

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
        return None
