"""A model that an operation has made and validated."""

from dataclasses import dataclass

from agent.web.console.background_operations import Operation
from inference.validation_report import ValidationReport


@dataclass(frozen=True)
class MadeModel:
    """``devices`` have a head of their own. ``threshold`` is given if that is what was changed."""

    id: str
    parent: str
    report: ValidationReport
    objection: str | None
    warnings: list[str]
    devices: list[str]
    threshold: float | None


def made_model(operation: Operation | None) -> MadeModel | None:
    """Read what `densa model adapt` or `densa model operating-point` has printed as JSON."""
    if not (printed := operation and operation.json):
        return None
    return MadeModel(
        id=printed["id"],
        parent=printed["parent"],
        report=ValidationReport.model_validate(printed, extra="ignore"),
        objection=printed["objection"],
        warnings=printed["warnings"],
        devices=printed.get("adapted_devices", []),
        threshold=printed.get("threshold"),
    )
