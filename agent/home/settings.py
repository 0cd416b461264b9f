"""What densa.toml and coordinator.toml can say."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from agent.home.hours import Hours
from agent.home.label_settings import Hl7, Labelling
from birads.screening import Screening
from birads.value import Value
from dicom_bridge.peer import AE_TITLE_PATTERN, Peer
from enrollment.names import Address, Name, is_loopback, split_address
from federation.policy import Policy
from inference.backends.base import BackendChoice
from inference.report import Floors


def _valid_peer(text: str) -> str:
    Peer.parse(text)
    return text


def valid_destination(text: str) -> str:
    if text and Peer.parse(text).port is None:
        raise ValueError("add the port, as in ARCHIVE@pacs.example.org:104")
    return text


def _valid_receiver(text: str) -> str:
    if text:
        split_address(text)
    return text


def _valid_origin(text: str) -> str:
    """As a browser sends it: in lower case, without a path or the scheme's usual port."""
    origin = re.sub(r"^(https://.*):443$|^(http://.*):80$", r"\1\2", text.lower().rstrip("/"))
    if not re.fullmatch(r"https?://([a-z0-9._-]{1,253}|\[[0-9a-f:]+\])(:\d{1,5})?", origin):
        raise ValueError(
            "give each origin, without a path or wildcard, as in https://viewer.example.org"
        )
    return origin


def _valid_hours(text: str) -> str:
    Hours.parse(text)
    return text


Destination = Annotated[str, AfterValidator(valid_destination)]
"""AET@HOST:PORT, or empty for none."""
PemFile = Annotated[Path | None, BeforeValidator(lambda given: given or None)]
"""A path, or empty for none."""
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
    old_after_days: int = Field(7, ge=0, le=100_000)
    tls: bool = False
    tls_certificate: PemFile = None
    tls_key: PemFile = None
    tls_authority: PemFile = None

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
        if self.tls and not (self.tls_certificate and self.tls_key):
            raise ValueError("dicom.tls needs dicom.tls_certificate and dicom.tls_key")
        return self


class Results(Value):
    """With neither ``pacs`` nor ``ris``, nothing is sent and no patient's name is kept."""

    pacs: Destination | None = None
    tls: bool = False
    report: Literal["comprehensive-3d", "comprehensive", "off"] = "comprehensive-3d"
    summary: bool = True
    keep_identity_days: int = Field(30, ge=1, le=3650)
    ris: Annotated[str, AfterValidator(_valid_receiver)] | None = None
    ris_tls: bool = False
    ris_application: str = Field("", max_length=180)
    ris_facility: str = Field("", max_length=180)
    ris_status: Literal["preliminary", "final"] = "preliminary"

    @property
    def go_anywhere(self) -> bool:
        return bool(self.pacs or self.ris)


class Backfill(Value):
    pacs: Destination | None = None
    tls: bool = False
    method: Literal["move", "get"] = "move"
    hours: Annotated[str, AfterValidator(_valid_hours)] = "00:00-24:00"
    studies_per_minute: float = Field(60, gt=0, le=60_000)
    reserve_mb: int = Field(10_240, ge=0)


class Http(Value):
    host: str = "127.0.0.1"
    port: Port = 8104
    tls_certificate: PemFile = None
    tls_key: PemFile = None
    max_upload_mb: int = Field(1024, ge=1)
    max_queue: int = Field(32, ge=1, le=200)
    cors_origins: tuple[Annotated[str, AfterValidator(_valid_origin)], ...] = Field(
        (), max_length=64
    )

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
    screening: Screening = Screening()
    results: Results = Results()
    backfill: Backfill = Backfill()
    labels: Labelling = Labelling()
    hl7: Hl7 = Hl7()
    http: Http = Http()
    inference: Inference = Inference()
    validation: Validation = Validation()
    policy: Policy = Policy()

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.hl7.enabled and self.labels.language is None:
            raise ValueError("hl7.enabled needs the reports' language in labels.language")
        if self.hl7.tls and not (self.dicom.tls_certificate and self.dicom.tls_key):
            raise ValueError("hl7.tls needs dicom.tls_certificate and dicom.tls_key")
        return self


class CoordinatorSettings(Value):
    """``address`` is where sites reach the gateway. ``listen`` is for a forwarded port."""

    format: Literal[1] = 1
    address: Address
    listen: Address | None = None
