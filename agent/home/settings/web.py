"""The settings for the REST API and the console."""

import re
from ipaddress import ip_address, ip_network
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from agent.home.settings.types import PemFile, PortNumber
from birads.frozen_model import FrozenModel
from enrollment.names import is_loopback
from enrollment.scopes import Role


def _valid_origin(text: str) -> str:
    """Normalise it as a browser does: in lower case, without a path or the scheme's usual port."""
    origin = re.sub(r"^(https://.*):443$|^(http://.*):80$", r"\1\2", text.lower().rstrip("/"))
    if not re.fullmatch(r"https?://([a-z0-9._-]{1,253}|\[[0-9a-f:]+\])(:\d{1,5})?", origin):
        raise ValueError(
            "give each origin, without a path or wildcard, as in https://viewer.example.org"
        )
    return origin


def _valid_network(text: str) -> str:
    try:
        network = ip_network(text, strict=False)
    except ValueError:
        raise ValueError("give an IP address or a network") from None
    if not network.prefixlen:
        raise ValueError("name the proxy's own address, or anyone could sign in as anyone")
    return text


_HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9-]{0,63}$")]
_GroupName = Annotated[str, Field(min_length=1, max_length=256)]


class HttpListenerSettings(FrozenModel):
    host: str = "127.0.0.1"
    """Any address but loopback needs TLS. Set the certificate and key first."""
    port: PortNumber = 8104
    """The port to listen on."""
    tls_certificate: PemFile = None
    """A PEM file, absolute or relative to the home."""
    tls_key: PemFile = None
    """Its key, without a passphrase."""

    @property
    def has_tls(self) -> bool:
        return bool(self.tls_certificate and self.tls_key)

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.has_tls else 'http'}://{host}:{self.port}"

    @model_validator(mode="after")
    def _require_tls_beyond_loopback(self) -> Self:
        if not self.has_tls and not is_loopback(self.host):
            raise ValueError(
                "a host other than loopback needs http.tls_certificate and http.tls_key"
            )
        return self


class HttpSettings(HttpListenerSettings):
    max_upload_mb: int = Field(1024, ge=1)
    """The largest body for `POST /v1/predictions`."""
    max_queue: int = Field(32, ge=1, le=200)
    """How many uploads may be under way, up to 200. Further ones get 503."""
    cors_origins: tuple[Annotated[str, AfterValidator(_valid_origin)], ...] = Field(
        (), max_length=64
    )
    """The [browser viewers](../rest.md#browsers-and-tls) that may call the API."""


class SignInSettings(FrozenModel):
    session_hours: float = Field(12, gt=0, le=720)
    """How long a sign-in lasts."""
    trusted_proxies: tuple[Annotated[str, AfterValidator(_valid_network)], ...] = Field(
        (), max_length=64
    )
    """The addresses of the proxies that do [single sign-on](../console.md#single-sign-on)."""
    user_header: _HeaderName = "X-Remote-User"
    """The header in which such a proxy names the user."""
    groups_header: _HeaderName = "X-Remote-Groups"
    """The header in which it lists her [groups](../console.md#roles-from-groups)."""
    groups_separator: str = Field(",", min_length=1, max_length=1)
    """The character between the groups in that header."""
    operator_groups: tuple[_GroupName, ...] = Field((), max_length=64)
    """A user without an account is an operator if she is in one of these groups."""
    reader_groups: tuple[_GroupName, ...] = Field((), max_length=64)
    """Otherwise, she is a reader if she is in one of these."""
    proxy_role: Literal["none", "reader"] = "none"
    """The role of a user whom the proxy names, and who has no account and none of those groups."""

    def role_without_account(self, listed_groups: str) -> Role | None:
        groups = {each.strip() for each in listed_groups.split(self.groups_separator)}
        if groups.intersection(self.operator_groups):
            return Role.OPERATOR
        if groups.intersection(self.reader_groups) or self.proxy_role == "reader":
            return Role.READER
        return None

    def trusts(self, address: str) -> bool:
        try:
            peer = ip_address(address)
        except ValueError:
            return False
        return any(peer in ip_network(each, strict=False) for each in self.trusted_proxies)


class ConsoleSettings(SignInSettings):
    names: bool = True
    """Keep patients' names for the console, once it has an account or a trusted proxy."""
    worklist_densities: bool = True
    """With `false`, only a study's own page shows its category, so that the worklist influences
    no label."""
