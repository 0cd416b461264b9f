"""The settings for receiving images, sending results and fetching past studies."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from agent.home.settings.takes_effect import AfterRestart, AtOnce
from agent.home.settings.types import PemFile, PortNumber, ProxyUrl, SecretFile
from birads.frozen_model import FrozenModel
from birads.time_window import ALL_DAY, TimeWindowText
from dicom_bridge.dicomweb.url import is_url, protects_secrets, valid_url
from dicom_bridge.network.peer import AE_TITLE_PATTERN, RemoteAe
from enrollment.names import is_loopback, split_address


def _valid_peer(text: str) -> str:
    RemoteAe.parse(text)
    return text


def valid_destination(text: str) -> str:
    if is_url(text) or ("/" in text and "@" not in text):
        return valid_url(text)
    if text and RemoteAe.parse(text).port is None:
        raise ValueError("add the port, as in ARCHIVE@pacs.example.org:104")
    return text


def _valid_token_url(text: str) -> str:
    if text and not protects_secrets(valid_url(text)):
        raise ValueError("use https, since the client's secret is sent there")
    return text


def _valid_receiver(text: str) -> str:
    if text:
        split_address(text)
    return text


DicomDestination = Annotated[str, AfterValidator(valid_destination)]
"""AET@HOST:PORT, the URL of a DICOMweb archive, or empty for none."""


class DicomSettings(FrozenModel):
    enabled: AfterRestart[bool] = True
    """With `false`, the DICOM port stays closed, and images arrive only by
    [DICOMweb](../dicomweb.md)."""
    ae_title: AfterRestart[str] = Field("DENSA", pattern=f"^{AE_TITLE_PATTERN}$")
    """Densa's AE title."""
    host: AfterRestart[str | None] = None
    """The address to listen on. Unset: loopback, or all IPv4 addresses once a PACS on another host
    is listed."""
    port: AfterRestart[PortNumber] = 11112
    """The port for C-STORE and C-ECHO."""
    pacs: AfterRestart[tuple[Annotated[str, AfterValidator(_valid_peer)], ...]] = Field(
        (), max_length=256
    )
    """The senders to admit, each as `AET@HOST`."""
    quiet_seconds: AfterRestart[float] = Field(20, ge=0, le=3600)
    """How long after its last image a study without all four views counts as complete."""
    max_associations: AfterRestart[int] = Field(16, ge=1, le=1000)
    """The largest number of simultaneous associations, and that of STOW-RS requests."""
    max_object_mb: AfterRestart[int] = Field(4096, ge=1)
    """A larger object is refused."""
    min_free_mb: AfterRestart[int] = Field(1024, ge=0)
    """With less free disk space, C-STORE and STOW-RS are answered with "out of resources"."""
    old_after_days: AtOnce[int] = Field(7, ge=0, le=100_000)
    """An older study is processed after live studies, and its result is not sent."""
    tls: AfterRestart[bool] = False
    """The DICOM port speaks only [TLS](../pacs.md#use-tls). Set the certificate and key first."""
    tls_certificate: AfterRestart[PemFile] = None
    """A PEM file, absolute or relative to the home. Outgoing connections use a change to the three
    files at once."""
    tls_key: AfterRestart[PemFile] = None
    """Its key, without a passphrase."""
    tls_authority: AfterRestart[PemFile] = None
    """A PEM file with the certificate authorities that the senders and the PACS use."""

    @property
    def peers(self) -> list[RemoteAe]:
        return [RemoteAe.parse(each) for each in self.pacs]

    @property
    def listen_host(self) -> str:
        """Loopback, until a PACS on another host is listed."""
        local = all(is_loopback(peer.host) for peer in self.peers)
        return self.host or ("127.0.0.1" if local else "0.0.0.0")

    @property
    def address(self) -> str:
        return f"{self.ae_title}@{self.listen_host}:{self.port}"

    @model_validator(mode="after")
    def _require_sender_allowlist(self) -> Self:
        if not self.pacs and not is_loopback(self.listen_host):
            raise ValueError("a host other than loopback needs the senders listed in dicom.pacs")
        if self.tls and not (self.tls_certificate and self.tls_key):
            raise ValueError("dicom.tls needs dicom.tls_certificate and dicom.tls_key")
        return self


class DicomWebSettings(FrozenModel):
    """How the site calls the URLs in results.pacs and backfill.pacs."""

    token_file: SecretFile = None
    """A file with a [bearer token](../dicomweb.md#sign-in-to-the-archive) for the archive, absolute
    or relative to the home."""
    token_url: Annotated[str, AfterValidator(_valid_token_url)] | None = None
    """The OAuth token endpoint, in place of `dicomweb.token_file`. Set the client's ID and secret
    first."""
    client_id: str = Field("", pattern="^[ -~]{0,256}$")
    """The OAuth client's ID."""
    client_secret_file: SecretFile = None
    """A file with the OAuth client's secret."""
    scope: str = Field("", pattern="^[ -~]{0,1024}$")
    """The OAuth scopes to ask for, with spaces between them."""
    tls_authority: PemFile = None
    """A PEM file with the certificate authorities of the archive and the token endpoint. Unset: the
    system's."""
    proxy: ProxyUrl | None = None
    """The proxy for `https` URLs, as `http://[USER:PASSWORD@]HOST:PORT`. Unset: none, whatever the
    environment says."""

    @property
    def has_credentials(self) -> bool:
        return bool(self.token_file or self.token_url)

    @model_validator(mode="after")
    def _require_one_whole_credential(self) -> Self:
        if self.token_file and self.token_url:
            raise ValueError("set only one of dicomweb.token_file and dicomweb.token_url")
        if self.token_url and not (self.client_id and self.client_secret_file):
            raise ValueError(
                "dicomweb.token_url needs dicomweb.client_id and dicomweb.client_secret_file"
            )
        return self


class ResultSettings(FrozenModel):
    """With neither ``pacs`` nor ``ris``, nothing is sent."""

    pacs: DicomDestination | None = None
    """Where results go, as `AET@HOST:PORT` or a [DICOMweb URL](../dicomweb.md). Unset or empty:
    nowhere."""
    tls: bool = False
    """Call `results.pacs` over TLS. A URL says so itself."""
    report: Literal["comprehensive-3d", "comprehensive", "mammography-cad", "off"] = (
        "comprehensive-3d"
    )
    """The structured report's SOP class: `comprehensive-3d`, `comprehensive`,
    [`mammography-cad`](../conformance.md#mammography-cad-sr) or `off`."""
    summary: bool = True
    """Send the summary image."""
    keep_identity_days: int = Field(30, ge=1, le=3650)
    """How long a patient's name is kept, for sending results and for the console."""
    ris: Annotated[str, AfterValidator(_valid_receiver)] | None = None
    """Where [HL7 results](../hl7.md#send-results) go, as `HOST:PORT`. Unset or empty: nowhere."""
    ris_tls: bool = False
    """Call `results.ris` over TLS."""
    ris_application: str = Field("", max_length=180)
    """The receiving application (MSH-5)."""
    ris_facility: str = Field("", max_length=180)
    """The receiving facility (MSH-6)."""
    ris_status: Literal["preliminary", "final"] = "preliminary"
    """The status of HL7 results: `preliminary` or `final`."""

    @property
    def has_destination(self) -> bool:
        return bool(self.pacs or self.ris)


class BackfillSettings(FrozenModel):
    pacs: DicomDestination | None = None
    """Where past studies come from, as `AET@HOST:PORT` or a [DICOMweb URL](../dicomweb.md)."""
    tls: bool = False
    """Call `backfill.pacs` over TLS. A URL says so itself."""
    method: Literal["move", "get"] = "move"
    """`move` for C-MOVE, or `get` for C-GET. A DICOMweb URL needs neither."""
    hours: TimeWindowText = ALL_DAY
    """When a backfill may run, in local time."""
    studies_per_minute: float = Field(60, gt=0, le=60_000)
    """The highest rate at which a backfill requests studies."""
    reserve_mb: int = Field(10_240, ge=0)
    """A backfill pauses when only this much is free above `dicom.min_free_mb`."""
