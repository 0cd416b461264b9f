"""The kinds of value that several settings take."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

_PROXY = re.compile(
    r"https?://([^\s/@]{1,512}@)?[A-Za-z0-9][A-Za-z0-9.-]{0,252}(:\d{1,5})?/?", re.A
)


def _valid_proxy(text: str) -> str:
    if text and not _PROXY.fullmatch(text):
        raise ValueError("write it as http://HOST:PORT, or as http://USER:PASSWORD@HOST:PORT")
    return text


PemFile = Annotated[Path | None, BeforeValidator(lambda given: given or None)]
"""A path, or empty for none."""
PortNumber = Annotated[int, Field(ge=1, le=65535)]
ProxyUrl = Annotated[str, AfterValidator(_valid_proxy)]
SecretFile = PemFile
"""The path of a file with a secret, which the settings themselves never hold."""

SECRET_FILE_SETTINGS = ("dicomweb.token_file", "dicomweb.client_secret_file")
"""Someone may give the secret in place of its path, so no record repeats their values."""
