"""A site's console."""

from fastapi import FastAPI

from agent.home.site import Site
from agent.web.console import authentication, background_operations, operator_pages, reader_pages
from agent.web.console.rendering import ROOT

_MENU = {
    f"{ROOT}/worklist": "Worklist",
    f"{ROOT}/overview": "Overview",
    f"{ROOT}/models": "Models",
    f"{ROOT}/federation": "Federation",
}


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
    app.include_router(reader_pages.router)
    app.include_router(operator_pages.router)
