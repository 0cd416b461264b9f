"""A range of study dates."""

from dataclasses import dataclass
from datetime import date

from birads.errors import InputError


@dataclass(frozen=True)
class Period:
    """Both days are included. Without one, the period is open at that end."""

    first: date | None = None
    last: date | None = None

    def __post_init__(self) -> None:
        if self.first and self.last and self.first > self.last:
            raise InputError("The period ends before it begins.", "Give the earlier date first.")

    def __str__(self) -> str:
        """The period as it follows a noun, as in "studies from 2026-01-01 on"."""
        if self.first and self.last:
            return f"from {self.first} to {self.last}"
        if self.first:
            return f"from {self.first} on"
        return f"up to {self.last}" if self.last else "of all dates"

    def as_json(self) -> dict[str, str | None]:
        days = {"from": self.first, "to": self.last}
        return {name: str(day) if day else None for name, day in days.items()}
