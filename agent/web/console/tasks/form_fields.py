"""The fields that several tasks' forms have: a model, and a period."""

from dataclasses import dataclass
from datetime import date

from agent.models.stores import ModelStores
from agent.web.console.rendering import version_of
from birads.dates import parse_date
from birads.errors import InputError

_MAX_MODELS = 50


@dataclass(frozen=True)
class ModelChoice:
    """``models`` has each one's state in words, by its ID.

    ``version`` changes with each new model, so a form that makes one cannot be sent twice.
    """

    models: dict[str, str]
    selected: str | None
    version: str


def model_choice(site: ModelStores, wanted: str = "") -> ModelChoice:
    """Offer the models that are not recalled, newest first. The default is the serving one."""
    entries = site.models.entries()
    usable = [each for each in reversed(entries) if not each.recall]
    preferred = (wanted, site.models.serving_id(), *(each.id for each in usable[:1]))
    selected = next((each for each in preferred if any(e.id == each for e in usable)), None)
    offered = {
        each.id: each.state_in_words(site.settings.validation)
        for place, each in enumerate(usable)
        if place < _MAX_MODELS or each.id == selected
    }
    return ModelChoice(offered, selected, version_of([each.id for each in entries]))


def optional_date(text: str) -> date | None:
    day = parse_date(text.strip())
    if text.strip() and day is None:
        raise InputError("That is not a date.", "Write it as year-month-day, such as 2024-01-31.")
    return day
