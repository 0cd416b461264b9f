"""Assess an uploaded study."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from anyio import Semaphore, create_task_group
from anyio.to_thread import run_sync
from fastapi import APIRouter, Request

from agent.home.site import Site
from agent.pipeline.assess import ScoredImage, prepare_image, score_and_assess
from agent.pipeline.forced_model import flag_forced_model
from agent.pipeline.study_assessment import serving_model
from agent.pipeline.unvalidated_sources import flag_unvalidated_sources
from agent.results.visibility import disclose_result
from agent.web import uploads
from agent.web.authentication import CurrentSite, require_scope
from birads.errors import InputError
from birads.reasons import Reason
from birads.result import Result
from birads.transient_faults import TransientError
from dicom_bridge.decoding.pool import DecoderPool
from dicom_bridge.dicomweb.multipart import DICOM, RELATED
from enrollment.scopes import TokenScope
from enrollment.tokens import ApiToken
from inference.model import Model

PATH = "/v1/predictions"

_FILE = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"file": {"type": "array", "items": _FILE}}}
_BODY = {
    "required": True,
    "content": {
        DICOM: {"schema": _FILE},
        uploads.FORM: {"schema": _FORM},
        RELATED: {"schema": _FILE},
    },
}

router = APIRouter()


@router.post(PATH, openapi_extra={"requestBody": _BODY})
async def predict(
    request: Request,
    site: CurrentSite,
    token: Annotated[ApiToken, require_scope(TokenScope.PREDICT)],
) -> Result:
    """Assess the DICOM files of one study. Nothing is stored."""
    state = request.app.state
    with (
        state.uploads.slot(),
        state.request_metrics.seconds.time(),
        TemporaryDirectory(dir=site.scratch) as folder,
    ):
        model = await run_sync(serving_model, site.model_cache, limiter=state.assessing)
        images = await _receive_and_prepare(request, Path(folder), model)
        result = await run_sync(_assess, site, images, model, limiter=state.assessing)
        return await run_sync(disclose_result, site, result, token.reader)


async def _receive_and_prepare(
    request: Request, folder: Path, model: Model | Reason
) -> list[ScoredImage]:
    """Decode each file while the next one arrives. Return the images in the order of upload."""
    decoders: DecoderPool = request.app.state.decoders
    own_share = Semaphore(decoders.size)  # so that a request with many files holds up no other
    files: list[Path] = []
    images: dict[Path, ScoredImage] = {}

    async def prepare(file: Path) -> None:
        async with own_share:
            images[file] = await run_sync(
                lambda: prepare_image(decoders.read(file), model),
                limiter=request.app.state.decoding,
            )

    def on_saved(file: Path) -> None:
        files.append(file)
        tasks.start_soon(prepare, file)

    try:
        async with create_task_group() as tasks:
            await uploads.save_files(request, folder, on_saved)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [images[file] for file in files]


def _assess(site: Site, images: list[ScoredImage], model: Model | Reason) -> Result:
    if any(image.reason is Reason.READ_FAULT for image in images):
        raise TransientError("The host has failed to read an uploaded file.")
    studies = {image.header.study_instance_uid for image in images if image.header}
    if not studies:
        reason = images[0].reason or Reason.UNREADABLE
        raise InputError("No uploaded file can be read.", reason.sentence)
    if len(studies) > 1:
        raise InputError(
            f"The files belong to {len(studies)} studies.", "Send one request for each study."
        )
    result = flag_unvalidated_sources(
        site.settings,
        site.models,
        score_and_assess(images, model),
        (image.header for image in images),
    )
    return flag_forced_model(site.models, result)
