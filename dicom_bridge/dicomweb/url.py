"""The URL of a DICOMweb archive, or of its OAuth token endpoint."""

import re
from urllib.parse import urlsplit

from enrollment.names import is_loopback

_URL = re.compile(
    r"https?://([A-Za-z0-9][\w.-]{0,252}|\[[0-9A-Fa-f:]{2,45}\])(:(?P<port>\d{1,5}))?"
    r"(/[\w.~%:+=,@/-]{0,1024})?",
    re.ASCII,
)


def is_url(destination: str) -> bool:
    """Whether a PACS is named by a URL, and not as AET@HOST:PORT."""
    return destination.lower().startswith(("http://", "https://"))


def valid_url(text: str) -> str:
    """A URL is shown and logged, so it has no place for a password or a key."""
    match = _URL.fullmatch(text)
    if not match or not 0 < int(match["port"] or 1) < 65536:
        raise ValueError(
            "write a URL as https://HOST[:PORT]/PATH, without a user, a password or a query"
        )
    urlsplit(text)  # raises ValueError for a wrong IPv6 address
    return text


def origin_of(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.lower()}"


def is_local(url: str) -> bool:
    return is_loopback(urlsplit(url).hostname or "")


def protects_secrets(url: str) -> bool:
    """Whether what is sent there is encrypted, or stays on this host."""
    return url.startswith("https://") or is_local(url)
