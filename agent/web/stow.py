"""STOW-RS: store the instances of a request, as C-STORE does."""

from collections.abc import AsyncIterator
from functools import partial
from http import HTTPStatus
from typing import Annotated, Any

from anyio import CapacityLimiter
from anyio.to_thread import run_sync
from fastapi import APIRouter, Depends, FastAPI, Path, Request, Response

from agent.web.authentication import client_address, require_scope
from agent.web.problems import (
    RETRY_LATER,
    BadRequestError,
    BodyTimeoutError,
    MediaTypeError,
    NotAcceptableError,
)
from agent.web.request_limits import ConcurrencyLimit
from birads.errors import DensaError, InputError, LimitError
from dicom_bridge.dicomweb import store_response
from dicom_bridge.dicomweb.multipart import DICOM, RELATED, MultipartReader, parse_media_type
from dicom_bridge.dicomweb.receiver import InstanceOutcome, InstanceReceiver, check_body_size
from dicom_bridge.dicomweb.store_response import DICOM_JSON, DICOM_XML
from dicom_bridge.intake import FailureReason, Intake, Refusal
from dicom_bridge.network.negotiation import MAX_UID_LENGTH
from enrollment.refused_connections import RejectionLog
from enrollment.scopes import TokenScope
from enrollment.tokens import ApiToken
from store.site.spool import Arrival

PATH = "/dicomweb/studies"

_SEND_DICOM = f'Send DICOM files as {RELATED}; type="{DICOM}", or one as {DICOM}.'
_FILE = {"schema": {"type": "string", "format": "binary"}}
_ANSWER: dict[str, Any] = {"content": {DICOM_JSON: {}, DICOM_XML: {}}}
_OPERATION: dict[str, Any] = {
    "response_class": Response,
    "openapi_extra": {"requestBody": {"required": True, "content": {RELATED: _FILE, DICOM: _FILE}}},
    "responses": {
        200: _ANSWER | {"description": "All instances are stored."},
        202: _ANSWER | {"description": "Some instances are stored, and others are refused."},
        409: _ANSWER | {"description": "All instances are refused."},
    },
}

StoreToken = Annotated[ApiToken, require_scope(TokenScope.STORE)]


async def _log_refused_request(request: Request) -> AsyncIterator[None]:
    """A PACS may say little about a wrong token, so `densa status` says it too."""
    try:
        yield
    except DensaError as error:
        request.app.state.stow.refusals.add(client_address(request), str(error))
        raise


_router = APIRouter(dependencies=[Depends(_log_refused_request)])


class StowService:
    """An application keeps it as ``state.stow``. `densa status` shows its port's ``refusals``."""

    def __init__(self, intake: Intake, max_requests: int) -> None:
        self.refusals = RejectionLog("HTTP")
        self._intake = intake
        self._requests = ConcurrencyLimit(max_requests, "STOW-RS requests")
        self._threads = CapacityLimiter(max_requests)  # so that a slow disk holds up no reader

    async def store(self, request: Request, token: ApiToken, study_uid: str | None) -> Response:
        sender = f"{token.reader}@{client_address(request)}"
        media_type = _response_type(request)
        with self._requests.slot():
            outcomes = await self._receive(request, Arrival(sender=sender), study_uid)
        for refusal in filter(None, (each.refusal for each in outcomes)):
            self.refusals.add(sender, refusal.cause)
        status = store_response.response_status(outcomes)
        body = await run_sync(store_response.encode_response, outcomes, media_type)
        headers = RETRY_LATER if status is HTTPStatus.SERVICE_UNAVAILABLE else None
        return Response(body, status, headers, media_type)

    async def _receive(
        self, request: Request, arrival: Arrival, study_uid: str | None
    ) -> list[InstanceOutcome]:
        """If the body goes wrong after some instances, the answer still says which are stored."""
        boundary = _boundary(request)
        check_body_size(int(request.headers.get("content-length", 0)))
        with InstanceReceiver(self._intake, arrival, study_uid) as instances:
            try:
                await self._read_body(request, boundary, instances)
            except (InputError, BodyTimeoutError) as error:
                if instances.outcomes:
                    refusal = Refusal(FailureReason.CANNOT_UNDERSTAND, str(error))
                    return [*instances.outcomes, InstanceOutcome(refusal=refusal)]
                if isinstance(error, LimitError | BodyTimeoutError):
                    raise
                raise BadRequestError(error.problem, error.remedy) from None
        if not instances.outcomes:
            raise BadRequestError("The request holds no instance.", _SEND_DICOM)
        return instances.outcomes

    async def _read_body(
        self, request: Request, boundary: str | None, instances: InstanceReceiver
    ) -> None:
        in_thread = partial(run_sync, limiter=self._threads)
        if boundary is None:
            instances.begin_part()
            async for chunk in request.stream():
                await in_thread(instances.write, chunk)
            await in_thread(instances.end_part)
        else:
            reader = MultipartReader(boundary, instances, _SEND_DICOM)
            async for chunk in request.stream():
                await in_thread(reader.write, chunk)
            reader.finish()


def add_stow(app: FastAPI, intake: Intake, max_requests: int) -> StowService:
    app.state.stow = service = StowService(intake, max_requests)
    app.include_router(_router)
    return service


@_router.post(PATH, **_OPERATION)
async def store_instances(request: Request, token: StoreToken) -> Response:
    """STOW-RS: store DICOM instances. Each that the response lists as stored is on disk."""
    service: StowService = request.app.state.stow
    return await service.store(request, token, None)


@_router.post(PATH + "/{study_instance_uid}", **_OPERATION)
async def store_instances_of_study(
    request: Request,
    token: StoreToken,
    study_instance_uid: Annotated[str, Path(max_length=MAX_UID_LENGTH)],
) -> Response:
    """STOW-RS: store the instances of this study, and refuse any other."""
    service: StowService = request.app.state.stow
    return await service.store(request, token, study_instance_uid)


def _response_type(request: Request) -> str:
    media_type = store_response.choose_media_type(",".join(request.headers.getlist("accept")))
    if media_type is None:
        raise NotAcceptableError(
            "The Accept header allows no type that Densa answers in.",
            f"Accept {DICOM_JSON} or {DICOM_XML}.",
        )
    return media_type


def _boundary(request: Request) -> str | None:
    """None for a body that is a single DICOM file."""
    media_type, parameters = parse_media_type(request.headers.get("content-type"))
    if request.headers.get("content-encoding", "identity").lower() != "identity":
        raise MediaTypeError("The body has a Content-Encoding.", "Send it without one.")
    if media_type == DICOM:
        return None
    if media_type != RELATED or parse_media_type(parameters.get("type", DICOM))[0] != DICOM:
        raise MediaTypeError("The body's Content-Type is not one of DICOM files.", _SEND_DICOM)
    return parameters.get("boundary", "")
