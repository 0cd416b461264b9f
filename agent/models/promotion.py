"""Promote a model, automatically or on request, and roll a promotion back."""

import logging
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path

from agent.delivery.reassessment import queue_reassessment, requeue_held_corrections
from agent.home.state_keys import LOADED_MODELS, MODEL_TO_PRELOAD
from agent.models.lineage import count_unseen_patients
from agent.models.loading import load_model
from agent.models.stores import ModelStores
from agent.models.validation import validate_model
from birads.errors import ConflictError, DensaError, InputError, RefusedError
from inference.registry import ModelRegistry, require_promotable
from inference.validation_report import ValidationThresholds
from runtime.progress import report_progress
from store import lock
from store.site.shared_state import SharedState

log = logging.getLogger(__name__)

_RESCORE_WINDOW = timedelta(days=7)
_PRELOAD_SECONDS = 300


def promote_model(
    site: ModelStores,
    model_id: str,
    force: str | None = None,
    by: str | None = None,
    seen: str | None = None,
) -> None:
    """Promote a model once it has been loaded, and queue the recent studies that had no model.

    ``force`` is the reason for promoting a model that is recalled, or has not passed validation.
    ``seen`` is the `promotion_stamp` of the page on which the operator decided.
    """
    _require_reason(force)
    models = site.models
    thresholds = site.settings_file.load().validation
    if force is None and models.serving_id() != model_id:
        entry = models.get(model_id)
        report = entry.validation
        lacks_comparison = report and report.serving and not report.beside
        patients = report.agreement.patients if report else thresholds.min_patients
        has_more = patients < thresholds.min_patients and patients < count_unseen_patients(
            site, model_id
        )
        is_void = entry.validation_failure or models.is_outdated(entry)
        if not entry.recall and (lacks_comparison or has_more or is_void):
            validate_model(site, model_id)
        entry = models.get(model_id)
        require_promotable(entry, models.objection(entry, thresholds))
    report_progress("Loading the model")
    load_model(site, model_id)
    try:
        report_progress("Waiting for the daemon to load the model")
        _preload_in_daemon(site.shared_state, site.lock, model_id)
        with site.db.transaction():
            if seen not in (None, promotion_stamp(models, model_id, is_forced=bool(force))):
                raise ConflictError(
                    "The models have changed since the page was loaded. Nothing was promoted.",
                    "Look at them again, and then decide.",
                )
            models.promote(model_id, thresholds, force, by)
    finally:
        site.shared_state.set(MODEL_TO_PRELOAD, None)
    queue_studies_awaiting_model(site)


def promotion_stamp(models: ModelRegistry, model_id: str, *, is_forced: bool) -> str:
    """A reason overrules one particular validation. Without one, the latest must pass anyway."""
    return models.decision_stamp(model_id if is_forced else None)


def _require_reason(force: str | None) -> None:
    if force is not None and not force.strip():
        raise InputError("--force needs a reason.", "Say why: it goes into the audit log.")


def _preload_in_daemon(shared_state: SharedState, daemon_lock: Path, model_id: str) -> None:
    """Have a running daemon load the model first, and refuse one that it cannot load.

    No request then has to wait for the model to load.
    """
    deadline = time.monotonic() + _PRELOAD_SECONDS
    state = None
    while state is None and lock.is_held(daemon_lock):
        if time.monotonic() > deadline:
            raise DensaError(
                f"The daemon has not loaded the model in {_PRELOAD_SECONDS} s.",
                "See its log, and try again.",
            )
        if shared_state.get(MODEL_TO_PRELOAD) != model_id:
            shared_state.set(MODEL_TO_PRELOAD, model_id)
        time.sleep(0.05)
        state = (shared_state.get(LOADED_MODELS) or {}).get(model_id)
    if state and not state.backend:
        raise RefusedError(
            f"In the daemon: {' '.join(state.alerts)}",
            "If inference.backend has changed since it started, restart it.",
        )


def queue_studies_awaiting_model(site: ModelStores) -> None:
    """Queue the recent studies that arrived while there was no serving model."""
    queue_reassessment(site, site.studies.awaiting_model(datetime.now(UTC) - _RESCORE_WINDOW))
    requeue_held_corrections(site)


def describe_rollback(
    models: ModelRegistry,
    thresholds: ValidationThresholds,
    find_damage: Callable[[ModelRegistry, str], DensaError | None] = ModelRegistry.damage,
) -> str:
    """Say what `roll_back_model` would do now, without a reason to force it."""
    serving, target = models.serving_id(), models.rollback_target()
    if serving is None:
        return "No model is serving, so there is nothing to roll back."
    if target and (damage := find_damage(models, target)):
        return f"A rollback would be refused. {damage}"
    then = "No model serves then, so no study is assessed until one is promoted."
    if target:
        objection = models.get(target).validation_objection(thresholds)
        then = f"Model {target} serves again{f', although {objection}' if objection else ''}."
    return " ".join(
        [
            f"Model {serving} stops serving at once.",
            *(
                f"Model {e} is recalled, and is passed over."
                for e in models.passed_over_by_rollback()
            ),
            then,
            "Results that were given stay as they are, until "
            f"`densa model reassess {serving}` has another model revise them.",
        ]
    )


def roll_back_model(
    site: ModelStores,
    by: str | None = None,
    force: str | None = None,
    check: Callable[[], None] = lambda: None,
) -> list[str]:
    """Undo the last promotion. Return its model, and the recalled ones that were passed over.

    ``check`` may refuse the rollback. It is called within its transaction.
    """
    _require_reason(force)
    target = None if force else site.models.rollback_target()
    if target and (damage := site.models.damage(target)):
        raise ConflictError(
            f"Nothing was rolled back. {damage.problem}",
            f"{damage.remedy} Or promote another model. "
            "`densa model rollback --force REASON` stops the serving model regardless.",
        )
    with site.db.transaction():
        check()
        undone = site.models.roll_back(by, force)
    queue_studies_awaiting_model(site)
    return undone


def reassess_studies(site: ModelStores, model_id: str) -> int:
    """Queue the studies that a model assessed for the serving model, and return their number."""
    if site.models.serving_id() in (None, model_id):
        raise RefusedError(
            "No other model is serving.", "Promote the model that should assess the studies."
        )
    studies = site.studies.assessed_by(model_id)
    queue_reassessment(site, studies)
    site.audit.record("studies_reassessed", model=model_id, studies=len(studies))
    return len(studies)


def validate_and_promote(site: ModelStores, model_id: str) -> None:
    """Validate a model, and promote it if it passes and validation.auto_promote is set."""
    settings = site.settings_file.load().validation
    report = validate_model(site, model_id)
    for warning in report.warnings(settings):
        log.warning("Model %s: %s.", model_id, warning)
    entry = site.models.get(model_id)
    if entry.recall:
        log.warning("Model %s is not promoted, because of the coordinator's recall.", model_id)
    elif objection := report.objection(settings):
        log.warning("Model %s does not pass: %s.", model_id, objection)
    elif (personalised := site.models.preferred_form(model_id)) != model_id:
        log.info("Model %s has passed, but %s has this site's own head.", model_id, personalised)
    elif site.models.has_served(model_id):
        log.info("Model %s has passed. It has served before, so promote it manually.", model_id)
    elif rolled_back := site.models.rolled_back_relative(model_id):
        log.info(
            "Model %s has passed. It is not promoted automatically, because %s was rolled back.",
            model_id,
            rolled_back,
        )
    elif entry.release is None and _has_enrolled(site):
        log.info("Model %s has passed, but the coordinator has not released it.", model_id)
    elif entry.release and site.models.serves_later_release(entry.release.model):
        log.info("Model %s has passed, but a later release serves.", model_id)
    elif settings.auto_promote:
        promote_model(site, model_id, by="validation.auto_promote")
        log.info("Model %s has passed validation, and is now the serving model.", model_id)
    else:
        log.info("Model %s has passed. To serve it, run `densa model promote`.", model_id)


def _has_enrolled(site: ModelStores) -> bool:
    """A site that was never in a federation has only the models that its staff have imported."""
    return bool(site.membership() or site.audit.count("enrolled"))
