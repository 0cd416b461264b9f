"""Tell a site that serves a recalled model what has happened, and the way back."""

from birads.dates import format_local_time
from birads.errors import RefusedError
from enrollment.release_list import Recall
from inference.registry import ModelRegistry
from inference.validation_report import ValidationThresholds


def serving_recall(
    models: ModelRegistry, thresholds: ValidationThresholds
) -> tuple[str, str] | None:
    """Return the problem and its remedy, if the serving model or an ancestor is recalled."""
    serving = models.serving_id()
    recall = models.recall_of(serving)
    if serving is None or recall is None:
        return None
    which = "" if recall.model == serving else f", from which the serving model {serving} was made"
    problem = describe_recall(recall, which or ", which is the serving model")
    return problem, (
        f"{_way_back(models, thresholds)} Once another model serves, "
        f"`densa model reassess {serving}` revises the recalled one's results."
    )


def describe_recall(recall: Recall, clause: str = "") -> str:
    name = (
        f"release {recall.name} (model {recall.model})" if recall.name else f"model {recall.model}"
    )
    reason = recall.reason if recall.reason.endswith((".", "!", "?")) else f"{recall.reason}."
    return (
        f"On {format_local_time(recall.recalled_at.isoformat())}, the coordinator recalled "
        f"{name}{clause}. Its reason: {reason}"
    )


def require_not_recalled(models: ModelRegistry, model_id: str) -> None:
    """Refuse to make a model from a recalled one, because the recall would cover it too."""
    if recall := models.recall_of(model_id):
        newest = models.newest_release()
        raise RefusedError(
            f"A model made from {model_id} would be recalled too. {describe_recall(recall)}",
            f"Name another model, such as {newest}." if newest else "See `densa model list`.",
        )


def way_to_newest_release(models: ModelRegistry, thresholds: ValidationThresholds) -> str | None:
    if (model_id := models.newest_release()) is None:
        return None
    entry = models.get(model_id)
    name = f", {entry.release.name}," if entry.release and entry.release.name else ","
    way = (
        f"To serve the newest release that this site holds{name} run "
        f"`densa model validate {model_id}` and `densa model promote {model_id}`."
    )
    if entry.has_failed_validation(thresholds):
        way += f" So far it has not passed: {entry.validation_objection(thresholds)}."
    return way


def _way_back(models: ModelRegistry, thresholds: ValidationThresholds) -> str:
    earlier = models.rollback_target()
    release = next(filter(models.preferred_form, models.releases.available()), None)
    steps = [f"Run `densa model rollback` to serve model {earlier} again."] if earlier else []
    if release not in models.ancestry(earlier) and (
        way := way_to_newest_release(models, thresholds)
    ):
        steps.append(way)
    if not earlier:
        steps.append("`densa model rollback` leaves this site without a serving model.")
    return " ".join(steps)
