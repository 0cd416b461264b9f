"""Compare a model's thresholds for dense, and make a model with the chosen one."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from pydantic import TypeAdapter

from agent.health.operator_tasks import OPERATING_POINT
from agent.models.operating_point import OperatingPoint
from agent.models.operating_point_table import HEADER, operating_point_rows
from agent.web.authentication import CurrentSite
from agent.web.console.authentication import FormText, OperatorSession, SignedInSession
from agent.web.console.background_operations import Operation, Operations
from agent.web.console.rendering import render_page, require_unchanged
from agent.web.console.tasks.form_fields import model_choice
from agent.web.console.tasks.made_model import made_model
from birads.errors import InputError

router = APIRouter(prefix=OPERATING_POINT.path, include_in_schema=False)

_COMPARING, _CHOOSING = "operating points", "chosen operating point"


@dataclass(frozen=True)
class ThresholdTable:
    """``rows`` has the cells for each threshold. The model's own threshold is ``current``."""

    model: str
    patients: int
    current: float
    rows: dict[float, list[str]]


@router.get("")
def page(
    request: Request, site: CurrentSite, operations: Operations, _: SignedInSession, model: str = ""
) -> Response:
    comparing, choosing = operations.get(_COMPARING), operations.get(_CHOOSING)
    return render_page(
        request,
        "operating_point",
        comparing=comparing,
        choosing=choosing,
        header=HEADER,
        table=_threshold_table(comparing),
        made=made_model(choosing),
        choice=model_choice(site, model),
    )


@router.post("/compare")
def compare(
    site: CurrentSite, operations: Operations, session: OperatorSession, model: FormText = ""
) -> Response:
    model_id = site.models.get(model).id
    if earlier := operations.get(_CHOOSING):
        operations.dismiss(earlier)
    return operations.start(
        _COMPARING,
        ["model", "operating-point", model_id, "--json"],
        title=f"Comparing the thresholds of model {model_id}",
        page=f"{OPERATING_POINT.path}?model={model_id}",
        by=session.audit_name,
    )


@router.post("/choose")
def choose(
    site: CurrentSite,
    operations: Operations,
    session: OperatorSession,
    *,
    model: FormText = "",
    threshold: Annotated[float | None, Form(gt=0, lt=1)] = None,
    percent_found: Annotated[int | None, Form(gt=0, lt=100)] = None,
    seen: FormText = "",
) -> Response:
    require_unchanged(seen, model_choice(site).version, "The list of models")
    model_id = site.models.get(model).id
    if threshold and not percent_found:
        option, aim = f"--threshold={threshold}", f"the threshold {threshold:g}"
    elif percent_found and not threshold:
        option, aim = f"--sensitivity={percent_found / 100}", f"a sensitivity of {percent_found}%"
    else:
        raise InputError("No operating point is chosen.", "Give a threshold or a sensitivity.")
    return operations.start(
        _CHOOSING,
        ["model", "operating-point", model_id, option, "--json"],
        title=f"Making a model from {model_id} with {aim}",
        page=f"{OPERATING_POINT.path}?model={model_id}",
        by=session.audit_name,
    )


def _threshold_table(operation: Operation | None) -> ThresholdTable | None:
    if not (printed := operation and operation.json):
        return None
    points = TypeAdapter(list[OperatingPoint]).validate_python(printed["points"])
    cells = operating_point_rows(points, printed["threshold"])
    rows = dict(zip((each.threshold for each in points), cells, strict=True))
    return ThresholdTable(printed["id"], printed["patients"], printed["threshold"], rows)
