"""Requests to a DICOMweb archive, with its token, and no faster than it asks for."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http import HTTPStatus
from io import BytesIO
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, quote, urlencode

import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from birads.errors import RefusedError
from dicom_bridge.dicomweb.credentials import Credentials
from dicom_bridge.dicomweb.http_session import HttpConfig, HttpSession, NoAnswerError
from dicom_bridge.dicomweb.multipart import parse_media_type
from dicom_bridge.dicomweb.store_response import DICOM_JSON, DICOM_XML
from dicom_bridge.dicomweb.url import origin_of, protects_secrets
from dicom_bridge.network.association import HANDSHAKE_SECONDS, PeerError
from dicom_bridge.network.pdu_reader import IDLE_TIMEOUT_SECONDS

if TYPE_CHECKING:
    from dicomweb_client import DICOMwebClient

MAX_RETRY_AFTER_SECONDS = 3600

_MAX_SLEEP_SECONDS = 5
_MAX_REPEATS = 2
_ANSWER_TYPES = (DICOM_JSON, "application/json", DICOM_XML)
_CHECK_URL = "Give the URL that its /studies is below, without that part."
_REMEDIES: dict[int, str] = {
    HTTPStatus.BAD_REQUEST: "Check its log, and that the URL is that of its DICOMweb service.",
    HTTPStatus.UNAUTHORIZED: "Check dicomweb.token_file, or the OAuth client in dicomweb.",
    HTTPStatus.FORBIDDEN: "Give Densa's account the permission there.",
    HTTPStatus.NOT_FOUND: _CHECK_URL,
    HTTPStatus.METHOD_NOT_ALLOWED: _CHECK_URL,
    HTTPStatus.TOO_MANY_REQUESTS: "Densa tries again later. Raise its quota if this goes on.",
}

_paused_until: dict[str, float] = {}
"""By origin, so that results and a backfill both wait when an archive asks one of them to."""


class StatusError(PeerError):
    """The archive has answered with a status other than 200 and 204."""

    def __init__(self, url: str, response: requests.Response) -> None:
        self.status, self.body = response.status_code, response.content
        remedy = _REMEDIES.get(self.status, "Check its log.")
        if response.is_redirect:
            remedy = "Densa follows no redirect. Give the URL that it leads to."
        super().__init__(f"{url} answered with status {self.status}.", remedy)


@dataclass(frozen=True)
class ArchiveConfig:
    url: str
    http: HttpConfig = field(default_factory=HttpConfig)
    credentials: Credentials | None = None


class ArchiveSession(HttpSession):
    """``before_body`` is called once connected, before a body is sent. It may raise."""

    def __init__(self, config: ArchiveConfig) -> None:
        if config.credentials and not protects_secrets(config.url):
            raise RefusedError(f"{config.url} would get a token unencrypted.", "Use https.")
        super().__init__(config.url.rstrip("/"), config.http)
        self.headers["Accept"] = DICOM_JSON
        self.before_body: Callable[[], None] = lambda: None
        self._credentials = config.credentials

    def send(self, request: requests.PreparedRequest, **kwargs: Any) -> requests.Response:
        """Repeat the request with a new token after a 401, and after a short Retry-After."""
        request.headers.pop("Host", None)  # dicomweb-client sets one that lacks the port
        request.url = _with_plain_query(request.url or "")
        body, rejected, repeats = request.body, None, 0
        while True:
            self._wait_out_pause()
            if token := self._credentials and self._credentials.token():
                request.headers["Authorization"] = f"Bearer {token}"
            if isinstance(body, bytes):
                request.body = _Body(body, self.before_body)
            response = super().send(request, **kwargs)
            if response.status_code in (HTTPStatus.OK, HTTPStatus.NO_CONTENT):
                return response if kwargs.get("stream") else self._checked(response)
            if response.status_code == HTTPStatus.UNAUTHORIZED and token and not rejected:
                rejected = token
                if self._credentials and self._credentials.token(rejected) != rejected:
                    continue
            elif (seconds := _retry_after(response)) is not None:
                origin = origin_of(self.url)
                until = time.monotonic() + seconds
                _paused_until[origin] = max(until, _paused_until.get(origin, 0))
                if seconds <= _MAX_SLEEP_SECONDS and repeats < _MAX_REPEATS:
                    repeats += 1
                    continue
            raise StatusError(self.url, response)

    def _wait_out_pause(self) -> None:
        seconds = _paused_until.get(origin_of(self.url), 0) - time.monotonic()
        if seconds > _MAX_SLEEP_SECONDS:
            raise PeerError(
                f"{self.url} is busy, and has asked for a pause.",
                f"Densa calls it again in {math.ceil(seconds / 60)} min at the earliest.",
            )
        time.sleep(max(seconds, 0))

    def _checked(self, response: requests.Response) -> requests.Response:
        """dicomweb-client takes a sign-in page for a success, and knows no type's parameters."""
        media_type, _ = parse_media_type(response.headers.get("Content-Type"))
        if response.content and media_type not in _ANSWER_TYPES:
            raise NoAnswerError(f"{self.url} does not answer in DICOMweb.", _CHECK_URL)
        response.headers["Content-Type"] = media_type
        return response


@contextmanager
def open_archive_client(config: ArchiveConfig) -> Iterator[tuple["DICOMwebClient", ArchiveSession]]:
    """Open dicomweb-client on an `ArchiveSession`. Nothing is connected before a request."""
    from dicomweb_client import DICOMwebClient  # a site without DICOMweb never loads it

    with ArchiveSession(config) as session:
        client = DICOMwebClient(
            session.url,
            session,
            chunk_size=1 << 30,  # a body in chunks cannot be sent again
            permissive_uid=True,
            timeout=(HANDSHAKE_SECONDS, IDLE_TIMEOUT_SECONDS),
        )
        client.set_http_retry_params(retry=False)  # its own retries ignore Retry-After
        yield client, session


class _Body(BytesIO):
    def __init__(self, content: bytes, before_reading: Callable[[], None]) -> None:
        super().__init__(content)
        self._before_reading = before_reading

    def read(self, size: int | None = -1, /) -> bytes:
        if not self.tell():
            self._before_reading()
        return super().read(size)


def _with_plain_query(url: str) -> str:
    """Escape no more than a query needs, since Orthanc 1.10 decodes no escape there."""
    path, mark, query = url.partition("?")
    return path + mark + urlencode(parse_qsl(query), safe="*/:@", quote_via=quote)


def _retry_after(response: requests.Response) -> float | None:
    """The pause that a busy archive asks for. A 429 that names none gets a second."""
    if response.status_code not in (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE):
        return None
    try:
        seconds = Retry().parse_retry_after(response.headers.get("Retry-After", ""))
    except (InvalidHeader, ValueError, OverflowError):
        return 1 if response.status_code == HTTPStatus.TOO_MANY_REQUESTS else None
    return min(seconds, MAX_RETRY_AFTER_SECONDS)
