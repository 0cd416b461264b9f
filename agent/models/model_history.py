"""What was done with each model, by whom and why, as the audit log has recorded it."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from agent.terminal import format_kappa
from birads.dates import format_local_time
from birads.plurals import count_of
from inference.registry import VALIDATION_FAILED_EVENT
from store.audit import AuditLog

_PROMOTED, _ROLLED_BACK, _VALIDATED = "model_promoted", "model_rolled_back", "model_validated"
_RETIRED = "model_retired"


@dataclass(frozen=True)
class ModelEvent:
    at: str
    text: str


@dataclass(frozen=True)
class Override:
    """A promotion despite an ``objection``. An early release did not record ``by``."""

    at: str
    by: str | None
    objection: str
    reason: str

    def __str__(self) -> str:
        return (
            f"On {format_local_time(self.at)}, {self.by or 'someone'} promoted it although "
            f'{self.objection}. The reason given: "{self.reason}".'
        )


def model_events(audit: AuditLog) -> dict[str, list[ModelEvent]]:
    """Return each model's events, oldest first."""
    events = defaultdict(list)
    kinds = [_VALIDATED, VALIDATION_FAILED_EVENT, _PROMOTED, _RETIRED, _ROLLED_BACK]
    for entry in audit.search(kinds):
        if isinstance(details := entry["details"], dict):  # or the log was edited
            text = _describe(entry["event"], details)
            events[details["model"]].append(ModelEvent(entry["at"], text))
            if entry["event"] == _ROLLED_BACK and details.get("serving"):
                text = f"Serving after the rollback of model {details['model']}."
                events[details["serving"]].append(ModelEvent(entry["at"], text))
    return dict(events)


def overrides(audit: AuditLog) -> dict[str, Override]:
    """Return the models whose last promotion overruled a validation or a recall."""
    last = {
        entry["details"]["model"]: (entry["at"], entry["details"])
        for entry in audit.search([_PROMOTED])
        if isinstance(entry["details"], dict)
    }
    return {
        model_id: Override(at, details.get("by"), details["objection"], details["force"])
        for model_id, (at, details) in last.items()
        if details.get("objection") and details.get("force")
    }


def _describe(event: str, details: dict[str, Any]) -> str:
    if event == _VALIDATED:
        patients = count_of(details["patients"], "patient")
        return f"Validated on {patients}: kappa {format_kappa(details['kappa'])}."
    if event == VALIDATION_FAILED_EVENT:
        return f"Could not be validated. {details['problem']}"
    if event == _RETIRED:
        return "Replaced by another model."
    verb = "Promoted" if event == _PROMOTED else "Rolled back"
    by = f" by {details['by']}" if details.get("by") else ""
    although = f", although {details['objection']}" if details.get("objection") else ""
    reason = f' The reason given: "{details["force"]}".' if details.get("force") else ""
    return f"{verb}{by}{although}.{reason}"
