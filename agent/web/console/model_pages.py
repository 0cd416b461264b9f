"""The models page, on which an operator validates, promotes and rolls back."""

from dataclasses import dataclass
from functools import lru_cache

from fastapi import APIRouter, Request, Response

from agent.health.alerts import site_alerts
from agent.home.job_kinds import JobKind
from agent.home.state_keys import LOADED_MODELS
from agent.models.model_history import ModelEvent, Override, model_events, overrides
from agent.models.promotion import describe_rollback, promotion_stamp, roll_back_model
from agent.web.authentication import CurrentSite
from agent.web.console.alert_links import MODELS, SITE_LINKS
from agent.web.console.authentication import FormText, OperatorSession, SignedInSession
from agent.web.console.background_operations import Operation, Operations
from agent.web.console.rendering import (
    ROOT,
    redirect,
    render_page,
    require_unchanged,
    require_unchanged_if_seen,
)
from birads.errors import DensaError
from inference.registry import ModelRegistry, RegisteredModel

router = APIRouter(prefix=ROOT, include_in_schema=False)

_MAX_MODELS = 50


@dataclass(frozen=True)
class ModelView:
    """``objection`` is that to its own validation. ``is_queued``: the daemon is validating it."""

    entry: RegisteredModel
    objection: str | None
    is_outdated: bool
    is_queued: bool
    override: Override | None
    events: list[ModelEvent]
    validating: Operation | None
    promoting: Operation | None
    override_stamp: str


@router.get("/models")
def models(
    request: Request, site: CurrentSite, operations: Operations, _: SignedInSession
) -> Response:
    registry, thresholds = site.models, site.settings.validation
    alerts = [each for each in site_alerts(site) if SITE_LINKS[each.code] is MODELS]
    with site.db.snapshot():
        entries = sorted(registry.entries(), key=lambda each: each.state == "serving")[::-1]
        events, overruled = model_events(site.audit), overrides(site.audit)
        views = [
            ModelView(
                entry=each,
                objection=each.validation.objection(thresholds) if each.validation else None,
                is_outdated=registry.is_outdated(each),
                is_queued=site.queue.holds(JobKind.VALIDATE, each.id),
                override=overruled.get(each.id),
                events=events.get(each.id, []),
                validating=operations.get(f"validate {each.id}"),
                promoting=operations.get(f"promote {each.id}"),
                override_stamp=promotion_stamp(registry, each.id, is_forced=True),
            )
            for each in entries[:_MAX_MODELS]
        ]
        serving = registry.serving_id()
        return render_page(
            request,
            "models",
            views=views,
            alerts=alerts,
            serving=serving,
            loaded=(site.shared_state.get(LOADED_MODELS) or {}).get(serving or ""),
            thresholds=thresholds,
            rollback=describe_rollback(registry, thresholds, _damage),
            stamp=registry.decision_stamp(),
        )


@router.post("/models/{model_id}/validate")
def validate(
    site: CurrentSite, operations: Operations, session: OperatorSession, model_id: str
) -> Response:
    model_id = site.models.get(model_id).id
    return operations.start(
        f"validate {model_id}",
        ["model", "validate", model_id, "--like-daemon"],
        title=f"Validating model {model_id}",
        page=f"{ROOT}/models#model-{model_id}",
        by=session.audit_name,
    )


@router.post("/models/{model_id}/promote")
def promote(
    site: CurrentSite,
    operations: Operations,
    session: OperatorSession,
    model_id: str,
    reason: FormText = "",
    seen: FormText = "",
) -> Response:
    """The command compares the stamp again, in the transaction that promotes."""
    model_id = site.models.get(model_id).id
    one_line = " ".join(reason.replace("\0", " ").split())  # an argument cannot contain NUL
    stamp = promotion_stamp(site.models, model_id, is_forced=bool(one_line))
    require_unchanged_if_seen(seen, stamp, "This model or the serving one")
    force = [f"--force={one_line}"] if one_line else []
    return operations.start(
        f"promote {model_id}",
        ["model", "promote", model_id, f"--seen={stamp}", *force],
        title=f"Promoting model {model_id}",
        page=f"{ROOT}/models#model-{model_id}",
        by=session.audit_name,
    )


@router.post("/models/{model_id}/rollback")
def roll_back(
    site: CurrentSite, session: OperatorSession, model_id: str, seen: FormText = ""
) -> Response:
    def check() -> None:
        require_unchanged(model_id, site.models.serving_id() or "", "The serving model")
        require_unchanged_if_seen(seen, site.models.decision_stamp(), "The serving model")

    roll_back_model(site, session.audit_name, check=check)
    return redirect(f"{ROOT}/models")


def _damage(registry: ModelRegistry, model_id: str) -> DensaError | None:
    """The page asks every few seconds, so a bundle is read again only when its files change."""
    return _damage_at(registry, model_id, registry.bundle_stamp(model_id))


@lru_cache(maxsize=1)
def _damage_at(registry: ModelRegistry, model_id: str, _stamp: object) -> DensaError | None:
    return registry.damage(model_id)
