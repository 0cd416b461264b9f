"""The bearer token for an archive: from a file, or by OAuth 2.0 client credentials (RFC 6749)."""

import math
import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from http import HTTPStatus
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import quote_plus

from birads.errors import InputError
from dicom_bridge.dicomweb.http_session import HttpConfig, HttpSession
from dicom_bridge.network.association import HANDSHAKE_SECONDS, PeerError

MAX_SECRET_BYTES = 16 << 10

_SECRET = re.compile(r"[!-~]([ -~]*[!-~])?")
_RENEW_EARLY_SECONDS = 60
_OAUTH_ERRORS = (
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
)


class Credentials(Protocol):
    def token(self, rejected: str | None = None) -> str:
        """Return a token. ``rejected`` is one that the archive has just answered with 401."""


@dataclass(frozen=True)
class TokenFile:
    """It is read for each request, so that another program can renew the token."""

    path: Path

    def token(self, rejected: str | None = None) -> str:
        return _read_secret(self.path, "dicomweb.token_file")


@dataclass(eq=False)
class _CachedToken:
    lock: threading.Lock
    value: str = ""
    renew_at: float = 0


@dataclass(frozen=True)
class OAuthClient:
    """Equal clients share one token among all threads, and keep it only in memory."""

    token_url: str
    client_id: str
    secret_file: Path
    scope: str
    http: HttpConfig

    def token(self, rejected: str | None = None) -> str:
        with _CACHE_LOCK:
            cached = _cached_token(self)
        with cached.lock:
            if cached.value in ("", rejected) or time.monotonic() >= cached.renew_at:
                asked_at = time.monotonic()
                cached.value, seconds = self._request_token()
                cached.renew_at = asked_at + max(seconds - _RENEW_EARLY_SECONDS, seconds / 2)
            return cached.value

    def _request_token(self) -> tuple[str, float]:
        """Without a stated lifetime, a token is used until it is rejected."""
        secret = _read_secret(self.secret_file, "dicomweb.client_secret_file")
        form = {"grant_type": "client_credentials"} | ({"scope": self.scope} if self.scope else {})
        with HttpSession(self.token_url, self.http) as session:
            try:
                response = session.post(
                    self.token_url,
                    data=form,
                    auth=(quote_plus(self.client_id), quote_plus(secret)),
                    headers={"Accept": "application/json"},
                    timeout=HANDSHAKE_SECONDS,
                )
            except PeerError as error:  # as any other type, it would count against one study
                raise PeerError(error.problem, error.remedy) from None
        answer: dict[str, Any] = {}
        with suppress(ValueError, TypeError, RecursionError):
            answer = dict(response.json())
        token = answer.get("access_token")
        if response.status_code != HTTPStatus.OK or not _is_secret(token):
            code = f", {answer['error']}" if answer.get("error") in _OAUTH_ERRORS else ""
            raise PeerError(
                f"{self.token_url} gave no token (status {response.status_code}{code}).",
                "Check dicomweb.token_url, client_id, client_secret_file and scope.",
            )
        seconds = math.inf
        with suppress(KeyError, TypeError, ValueError, OverflowError):
            seconds = int(answer["expires_in"]) * 1.0
        return str(token), seconds


_CACHE_LOCK = threading.Lock()


@lru_cache(maxsize=8)
def _cached_token(client: OAuthClient) -> _CachedToken:
    return _CachedToken(threading.Lock())


def _is_secret(text: object) -> bool:
    """Anything else could not go into a header, and the error about that would quote it."""
    return isinstance(text, str) and len(text) <= MAX_SECRET_BYTES and bool(_SECRET.fullmatch(text))


def _read_secret(path: Path, setting: str) -> str:
    """Errors leave the path out, in case someone has given the secret in its place."""
    try:
        with path.open("rb") as file:
            content = file.read(2 * MAX_SECRET_BYTES)
    except OSError as error:
        raise InputError(
            f"{setting} cannot be read ({error.strerror}).", "Name a file that this user can read."
        ) from None
    secret = content.decode("utf-8-sig", errors="replace").strip()
    if not _is_secret(secret):
        raise InputError(
            f"{setting} holds no secret.",
            f"Write it there alone, on one line of at most {MAX_SECRET_BYTES >> 10} kB of ASCII.",
        )
    return secret
