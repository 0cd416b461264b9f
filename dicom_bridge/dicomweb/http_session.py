"""A `requests` session that goes only where the settings say, and whose errors are safe to log.

By default `requests` takes proxies, passwords and certificate authorities from the environment,
follows redirects, reads an answer of any size, and quotes the URL, with its accession number or
UID, in each error.
"""

import ssl
from collections.abc import Iterator
from dataclasses import dataclass
from http import HTTPStatus
from io import BytesIO
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote_to_bytes

import requests
from urllib3.exceptions import MaxRetryError

from birads.errors import InputError
from dicom_bridge.network.association import PeerError

MAX_ANSWER_BYTES = 16 << 20

_CHUNK_BYTES = 256 << 10


class NoAnswerError(PeerError):
    """The server was reached, and gave no usable answer. It may have acted on the request."""


@dataclass(frozen=True)
class HttpConfig:
    """Without ``tls_authority``, the system's apply. ``proxy`` is used only for https."""

    tls_authority: Path | None = None
    proxy: str | None = None


class HttpSession(requests.Session):
    """For one thread. Errors name ``url``, which all of its requests begin with."""

    def __init__(self, url: str, config: HttpConfig) -> None:
        super().__init__()
        self.url = url
        self.trust_env = False
        self.headers["User-Agent"] = "Densa"
        self.proxies = {"https": _with_escaped_password(config.proxy)} if config.proxy else {}
        self.verify = _trusted_authorities(config.tls_authority)

    def get_redirect_target(self, resp: requests.Response) -> None:
        """A redirect would take a patient's data to a host that nobody has named."""

    def send(self, request: requests.PreparedRequest, **kwargs: Any) -> requests.Response:
        """Only a 200 that was asked for as a stream is left unread. Read it with `chunks`."""
        try:
            response = super().send(request, **kwargs | {"stream": True})
        except requests.RequestException as error:
            raise self._explain(error) from None
        if kwargs.get("stream") and response.status_code == HTTPStatus.OK:
            return response
        body = bytearray()
        with response:
            for chunk in self.chunks(response):
                body += chunk
                if len(body) > MAX_ANSWER_BYTES:
                    raise NoAnswerError(
                        f"An answer of {self.url} is larger than {MAX_ANSWER_BYTES >> 20} MB.",
                        "Check that this is the right URL.",
                    )
        read = requests.Response()
        read.status_code, read.headers = response.status_code, response.headers
        read.raw = BytesIO(body)
        return read

    def chunks(self, response: requests.Response) -> Iterator[bytes]:
        try:
            yield from response.iter_content(_CHUNK_BYTES)
        except requests.RequestException:
            raise NoAnswerError(f"An answer of {self.url} broke off.", "Check its log.") from None

    def _explain(self, error: requests.RequestException) -> PeerError:
        if isinstance(error, requests.exceptions.SSLError):
            return PeerError(
                f"{self.url} cannot be reached over TLS.",
                "Check that it uses TLS, and that dicomweb.tls_authority has signed its "
                "certificate for that host name.",
            )
        if isinstance(error, requests.exceptions.ProxyError):
            return PeerError(
                f"{self.url} cannot be reached through the proxy.", "Check dicomweb.proxy."
            )
        if any(isinstance(cause, MaxRetryError) for cause in error.args):
            return PeerError(
                f"{self.url} cannot be reached.",
                "Check that it runs, and check its host, its port and the firewall.",
            )
        return NoAnswerError(f"{self.url} did not answer.", "Check its log.")


def _with_escaped_password(proxy: str) -> str:
    """A # or ? would end the URL early. `requests` sends a password as Latin-1, and not UTF-8."""
    scheme, _, rest = proxy.partition("://")
    account, at, address = rest.rpartition("@")
    parts = (unquote_to_bytes(each).decode("latin-1") for each in account.split(":", 1))
    return f"{scheme}://{':'.join(quote(each, safe='') for each in parts)}{at}{address}"


def _trusted_authorities(authority: Path | None) -> str | bool:
    if authority is None:
        system = ssl.get_default_verify_paths()
        return system.cafile or system.capath or True
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(authority)
    except OSError as error:
        cause = getattr(error, "reason", None) or error.strerror
        raise InputError(
            f"dicomweb.tls_authority cannot be loaded ({cause}).",
            "Give a PEM file that this user can read.",
        ) from None
    return str(authority)
