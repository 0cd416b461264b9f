"""A self-signed certificate for a container that was given none.

A published port does not reach the container's loopback address, and any other address needs TLS.
"""

import socket
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from agent.home import layout
from agent.home.site_or_coordinator import home_settings_file
from agent.terminal import say
from enrollment import keys
from enrollment.certificate_authority import certificate_expiry, self_signed_certificate
from enrollment.names import is_loopback
from store import files

CERTIFICATE = f"{layout.KEYS}/self-signed.crt"
KEY = f"{layout.KEYS}/self-signed.key"

_DAYS = 825  # the longest that Apple's systems accept
_RENEW_BEFORE = timedelta(days=90)


def settings_for(mounted: Mapping[str, Any]) -> dict[str, str]:
    """The settings that name this certificate, if the mounted ones need it."""
    own = {"http.tls_certificate": CERTIFICATE, "http.tls_key": KEY}
    is_needed = not is_loopback(str(mounted.get("http.host", "localhost")))
    return own if is_needed and not any(map(mounted.get, own)) else {}


def issue_if_due(home: Path) -> None:
    """A renewal keeps the key, so no kill can leave a pair that does not belong together."""
    if home_settings_file(home).load().http.tls_certificate != Path(CERTIFICATE):
        return
    certificate, key = home / CERTIFICATE, home / KEY
    if not key.exists():
        certificate.unlink(missing_ok=True)
        keys.create_key(key)
    with suppress(FileNotFoundError, ValueError):
        if certificate_expiry(certificate.read_bytes()) > datetime.now(UTC) + _RENEW_BEFORE:
            return
    hosts = dict.fromkeys([socket.gethostname(), "localhost", "127.0.0.1"])
    files.write(certificate, self_signed_certificate(keys.load_key(key), hosts, _DAYS))
    say(f"Made the self-signed certificate {certificate} for {', '.join(hosts)}.")
