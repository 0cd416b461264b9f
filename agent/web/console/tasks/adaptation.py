"""Adapt a model to the site's own labels."""

from fastapi import APIRouter, Request, Response

from agent.health.operator_tasks import ADAPTATION, LABEL_IMPORT, OPERATING_POINT
from agent.web.authentication import CurrentSite
from agent.web.console.authentication import FormText, OperatorSession, SignedInSession
from agent.web.console.background_operations import Operations
from agent.web.console.rendering import render_page, require_unchanged
from agent.web.console.tasks.form_fields import model_choice
from agent.web.console.tasks.made_model import made_model
from inference.adaptation import MIN_PATIENTS

router = APIRouter(prefix=ADAPTATION.path, include_in_schema=False)

_OPERATION = "adaptation"


@router.get("")
def page(
    request: Request, site: CurrentSite, operations: Operations, _: SignedInSession, model: str = ""
) -> Response:
    operation = operations.get(_OPERATION)
    return render_page(
        request,
        "adaptation",
        operation=operation,
        made=made_model(operation),
        choice=model_choice(site, model),
        min_patients=MIN_PATIENTS,
        label_import=LABEL_IMPORT,
        operating_point=OPERATING_POINT,
    )


@router.post("/start")
def adapt(
    site: CurrentSite,
    operations: Operations,
    session: OperatorSession,
    model: FormText = "",
    seen: FormText = "",
) -> Response:
    require_unchanged(seen, model_choice(site).version, "The list of models")
    model_id = site.models.get(model).id
    return operations.start(
        _OPERATION,
        ["model", "adapt", model_id, "--json"],
        title=f"Adapting model {model_id}",
        page=f"{ADAPTATION.path}?model={model_id}",
        by=session.audit_name,
    )
