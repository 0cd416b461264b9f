"""The REST API of one site."""

from importlib.metadata import version

from fastapi import FastAPI

from agent.home.site import Site
from agent.web import operations, predictions, problems, studies
from agent.web.limits import BodyLimit
from birads.manifest import notice
from dicom_bridge.decoders import Decoders


def create_app(site: Site, decoders: Decoders) -> FastAPI:
    app = FastAPI(
        title="Densa",
        version=version("densa"),
        summary=f"BI-RADS breast density. {notice()}",
        responses=problems.DOCUMENTED,
        generate_unique_id_function=lambda route: route.name,
        # FastAPI's documentation pages load their scripts from the internet.
        docs_url=None,
        redoc_url=None,
    )
    app.state.site, app.state.decoders = site, decoders
    problems.install(app)
    app.add_middleware(BodyLimit, uploads={predictions.PATH: site.settings.http.max_upload_mb})
    for module in (predictions, studies, operations):
        app.include_router(module.router)
    return app
