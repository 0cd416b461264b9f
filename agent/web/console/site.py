"""A site's console."""

from fastapi import FastAPI

from agent.health.operator_tasks import TASKS_PATH
from agent.home.site import Site
from agent.web.console import (
    authentication,
    background_operations,
    federation_pages,
    model_pages,
    operator_pages,
    reader_pages,
    study_page,
)
from agent.web.console.rendering import ROOT
from agent.web.console.stash import Stash
from agent.web.console.tasks import index as tasks
from agent.web.request_limits import ConcurrencyLimit

_MENU = {
    f"{ROOT}/worklist": "Worklist",
    f"{ROOT}/overview": "Overview",
    f"{ROOT}/models": "Models",
    f"{ROOT}/federation": "Federation",
    TASKS_PATH: "Tasks",
}
_MAX_LABEL_UPLOADS = 2


def add_console(app: FastAPI, site: Site) -> None:
    console = authentication.ConsoleContext(
        name=site.settings.site,
        menu=_MENU,
        port=site.settings.http.port,
        users=site.users,
        audit=site.audit,
        settings=lambda: site.settings.console,
    )
    authentication.install_console(app, console)
    app.state.operations = background_operations.OperationRunner(site)
    app.include_router(background_operations.router)
    app.state.searches = Stash[str](reader_pages.SEARCH_LIFETIME)
    app.state.held_clicks = Stash[study_page.Click](study_page.HELD_CLICK_LIFETIME)
    app.include_router(reader_pages.router)
    app.include_router(study_page.router)
    app.include_router(operator_pages.router)
    app.include_router(model_pages.router)
    app.include_router(federation_pages.router)
    app.state.label_uploads = ConcurrencyLimit(_MAX_LABEL_UPLOADS, "uploads of label exports")
    for router in tasks.ROUTERS:
        app.include_router(router)
