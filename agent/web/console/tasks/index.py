"""The list of tasks, and the routes of all their pages."""

from fastapi import APIRouter, Request, Response

from agent.health.operator_tasks import TASKS, TASKS_PATH
from agent.web.console.authentication import SignedInSession
from agent.web.console.rendering import render_page
from agent.web.console.tasks import (
    adaptation,
    agreement,
    backfill,
    gain,
    label_import,
    operating_point,
    pacs_connection,
)

router = APIRouter(include_in_schema=False)

ROUTERS = (
    router,
    pacs_connection.router,
    label_import.router,
    backfill.router,
    adaptation.router,
    operating_point.router,
    gain.router,
    agreement.router,
)


@router.get(TASKS_PATH)
def index(request: Request, _: SignedInSession) -> Response:
    return render_page(request, "tasks", tasks=TASKS)
