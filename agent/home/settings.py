"""What densa.toml and coordinator.toml can say."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from birads.value import Value
from dicom_bridge.peer import AE_TITLE_PATTERN, Peer
from enrollment.names import Address, Name, is_loopback
from federation.policy import Policy
from inference.backends import BackendChoice
from inference.report import Floors


def _valid_peer(text: str) -> str:
    Peer.parse(text)
    return text


Port = Annotated[int, Field(ge=1, le=65535)]


class Dicom(Value):
    ae_title: str = Field("DENSA", pattern=f"^{AE_TITLE_PATTERN}$")
    host: str | None = None
    port: Port = 11112
    pacs: tuple[Annotated[str, AfterValidator(_valid_peer)], ...] = Field((), max_length=256)
    quiet_seconds: float = Field(20, ge=0, le=3600)
    max_associations: int = Field(16, ge=1, le=1000)
    max_object_mb: int = Field(4096, ge=1)
    min_free_mb: int = Field(1024, ge=0)

    @property
    def peers(self) -> list[Peer]:
        return [Peer.parse(each) for each in self.pacs]

    @property
    def listen_host(self) -> str:
        """Loopback, until a PACS on another host is listed."""
        local = all(is_loopback(peer.host) for peer in self.peers)
        return self.host or ("127.0.0.1" if local else "0.0.0.0")

    @model_validator(mode="after")
    def _closed_to_strangers(self) -> Self:
        if not self.pacs and not is_loopback(self.listen_host):
            raise ValueError("a host other than loopback needs the senders listed in dicom.pacs")
        return self


class Http(Value):
    host: str = "127.0.0.1"
    port: Port = 8104
    tls_certificate: Path | None = None
    tls_key: Path | None = None
    max_upload_mb: int = Field(1024, ge=1)

    @property
    def has_tls(self) -> bool:
        return bool(self.tls_certificate and self.tls_key)

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.has_tls else 'http'}://{host}:{self.port}"

    @model_validator(mode="after")
    def _encrypted(self) -> Self:
        if not self.has_tls and not is_loopback(self.host):
            raise ValueError(
                "a host other than loopback needs http.tls_certificate and http.tls_key"
            )
        return self


class Inference(Value):
    backend: BackendChoice = "auto"


class Validation(Floors):
    auto_promote: bool = False


class SiteSettings(Value):
    format: Literal[1] = 1
    site: Name
    dicom: Dicom = Dicom()
    http: Http = Http()
    inference: Inference = Inference()
    validation: Validation = Validation()
    policy: Policy = Policy()


class CoordinatorSettings(Value):
    """``address`` is where sites reach the gateway. ``listen`` is for a forwarded port."""

    format: Literal[1] = 1
    address: Address
    listen: Address | None = None
