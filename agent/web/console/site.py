"""A site's console."""

from fastapi import FastAPI

from agent.home.site import Site
from agent.web.console import access, operating, reading
from agent.web.console.pages import ROOT

_MENU = {
    f"{ROOT}/worklist": "Worklist",
    f"{ROOT}/overview": "Overview",
    f"{ROOT}/models": "Models",
    f"{ROOT}/federation": "Federation",
}


def add_console(app: FastAPI, site: Site) -> None:
    console = access.Console(
        name=site.settings.site,
        menu=_MENU,
        port=site.settings.http.port,
        users=site.users,
        audit=site.audit,
        settings=lambda: site.live_settings.console,
    )
    access.install(app, console)
    app.include_router(reading.router)
    app.include_router(operating.router)
