"""The gateway's routes that give an enrolled site the federation's current model."""

from http import HTTPStatus
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException
from fastapi.responses import FileResponse

from birads.errors import RefusedError
from birads.manifest import BUNDLE_FILES
from coordinator.history import JobFolder
from coordinator.jobs import Jobs
from enrollment.current_model import ROUTE, SIGNED, Claim, Offer
from enrollment.keys import verify
from enrollment.registry import SiteRegistry


def model_routes(registry: SiteRegistry, jobs: Jobs, folder: Path) -> APIRouter:
    router = APIRouter()

    def offer_to(claim: Claim) -> Offer:
        is_enrolled = any(site.public_key == claim.public_key for site in registry.active())
        if not is_enrolled or not verify(claim.public_key, SIGNED, claim.proof):
            raise RefusedError("The key is not that of an enrolled site.", "Enrol again.")
        job_id, model_id = jobs.current_model() or (None, None)
        return Offer(id=model_id, job=job_id)

    @router.post(ROUTE)
    def offer(current: Annotated[Offer, Depends(offer_to)]) -> Offer:
        return current

    @router.post(ROUTE + "/{model_id}/{name}")
    def file(
        model_id: str, name: str, current: Annotated[Offer, Depends(offer_to)]
    ) -> FileResponse:
        if current.job and model_id == current.id and name in BUNDLE_FILES:
            path = JobFolder(folder / current.job).bundle / name
            if path.is_file():
                return FileResponse(path)
        raise HTTPException(HTTPStatus.NOT_FOUND)

    return router
