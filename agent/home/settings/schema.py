"""The schemas of densa.toml and coordinator.toml. The keys' docstrings make up the reference."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from agent.home.settings.backup import BackupSettings
from agent.home.settings.labels import Hl7Settings, LabelSettings
from agent.home.settings.pacs import (
    BackfillSettings,
    DicomSettings,
    DicomWebSettings,
    ResultSettings,
)
from agent.home.settings.takes_effect import AfterRestart, AtOnce, HomeSettings
from agent.home.settings.types import ProxyUrl
from agent.home.settings.web import (
    ConsoleSettings,
    HttpListenerSettings,
    HttpSettings,
    SignInSettings,
)
from birads.frozen_model import FrozenModel
from birads.screening import EligibilitySettings
from coordinator.retraining_settings import RetrainingSettings
from dicom_bridge.dicomweb.url import is_url, protects_secrets
from enrollment.names import HostPort, ValidName, is_loopback, split_address
from federation.policy import Policy
from inference.backends.base import CPU, INT8, BackendChoice, DeviceChoice
from inference.validation_report import ValidationThresholds


def _valid_device(text: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda:(0|[1-9][0-9]?)", text):
        raise ValueError("write auto, cpu, or cuda:N for the card that nvidia-smi lists as N")
    return text


def without_password(text: str) -> str:
    """Hide the credentials in a proxy's URL, before it is shown or logged."""
    return re.sub(r"(?<=://)[^\s/]*@", "...@", text)


def shown_settings(settings: HomeSettings) -> dict[str, Any]:
    """All settings as JSON, without the proxies' passwords."""
    tables = settings.model_dump(mode="json")
    for table in tables.values():
        if isinstance(table, dict) and table.get("proxy"):
            table["proxy"] = without_password(table["proxy"])
    return tables


class InferenceSettings(FrozenModel):
    backend: BackendChoice = "auto"
    """`auto`, or a [backend's name](../backends.md)."""
    device: Annotated[DeviceChoice, AfterValidator(_valid_device)] = "auto"
    """[Where the model runs](../backends.md#choose-a-card): `auto`, `cpu`, or a card as
    `cuda:N`."""

    @model_validator(mode="after")
    def _backend_fits_device(self) -> Self:
        if self.device == "cpu" and self.backend not in ("auto", CPU, INT8):
            raise ValueError(f"the backend {self.backend} needs a GPU, but the device is cpu")
        return self


class ValidationSettings(ValidationThresholds):
    auto_promote: bool = False
    """Promote a [release](../releases.md#at-a-site), or the site's own head on one, as soon as it
    passes."""


class FederationSettings(FrozenModel):
    proxy: ProxyUrl | None = None
    """The proxy to the coordinator, as `http://[USER:PASSWORD@]HOST:PORT`. Unset: `HTTPS_PROXY`."""
    key_days: int = Field(365, ge=1, le=3650)
    """The site replaces its key when that is this old. Jobs can delay this by up to 5 days."""
    device: Annotated[DeviceChoice, AfterValidator(_valid_device)] = "auto"
    """[Where the site trains](../backends.md#choose-a-card): `auto`, `cpu`, or a card as
    `cuda:N`."""


class RetentionSettings(FrozenModel):
    days: int = Field(0, ge=0, le=36_500)
    """A study is [deleted](../policy.md#retention) this long after its last image arrived. 0 is
    never."""


class MonitorSettings(FrozenModel):
    images_quiet_hours: float = Field(96, ge=0, le=100_000)
    """Alert when PACS has sent nothing for this long. 0 is never."""
    labels_quiet_days: float = Field(45, ge=0, le=10_000)
    """Alert when no label has arrived for this long. 0 is never."""
    outbox_minutes: float = Field(60, gt=0, le=100_000)
    """Alert when a result has waited this long to be sent."""
    coordinator_minutes: float = Field(30, ge=0, le=100_000)
    """Alert when the coordinator has been unreachable for this long."""


class SiteSettings(HomeSettings):
    format: AtOnce[Literal[1]] = 1
    site: AfterRestart[ValidName]
    """The site's name."""
    dicom: DicomSettings = DicomSettings()
    dicomweb: AtOnce[DicomWebSettings] = DicomWebSettings()
    screening: AtOnce[EligibilitySettings] = EligibilitySettings()
    results: AtOnce[ResultSettings] = ResultSettings()
    backfill: AtOnce[BackfillSettings] = BackfillSettings()
    labels: AtOnce[LabelSettings] = LabelSettings()
    hl7: Hl7Settings = Hl7Settings()
    http: AfterRestart[HttpSettings] = HttpSettings()
    inference: AfterRestart[InferenceSettings] = InferenceSettings()
    validation: AtOnce[ValidationSettings] = ValidationSettings()
    policy: AtOnce[Policy] = Policy()
    federation: AtOnce[FederationSettings] = FederationSettings()
    retention: AtOnce[RetentionSettings] = RetentionSettings()
    backup: AtOnce[BackupSettings] = BackupSettings()
    console: AtOnce[ConsoleSettings] = ConsoleSettings()
    monitor: AtOnce[MonitorSettings] = MonitorSettings()

    @property
    def archive_urls(self) -> list[str]:
        """The DICOMweb archives that the site calls."""
        return [each for each in (self.results.pacs, self.backfill.pacs) if each and is_url(each)]

    @property
    def stow_url(self) -> str:
        """The base URL for a sender of STOW-RS."""
        return f"{self.http.url}/dicomweb"

    def with_start_values(self, at_start: Self) -> Self:
        """An HL7 listener that is still running also keeps its language, if the file has none."""
        settings = super().with_start_values(at_start)
        if settings.hl7.enabled and settings.labels.language is None:
            labels = settings.labels.model_copy(update={"language": at_start.labels.language})
            return settings.model_copy(update={"labels": labels})
        return settings

    @model_validator(mode="after")
    def _require_dependent_settings(self) -> Self:
        if self.hl7.enabled and self.labels.language is None:
            raise ValueError("hl7.enabled needs the reports' language in labels.language")
        if self.hl7.tls and not (self.dicom.tls_certificate and self.dicom.tls_key):
            raise ValueError("hl7.tls needs dicom.tls_certificate and dicom.tls_key")
        for name, table in (("results", self.results), ("backfill", self.backfill)):
            if table.tls and (table.pacs or "").startswith("http://"):
                raise ValueError(f"{name}.tls is on, so give {name}.pacs as an https URL")
        if self.dicomweb.has_credentials and not all(map(protects_secrets, self.archive_urls)):
            raise ValueError("with a token, results.pacs and backfill.pacs need https URLs")
        return self


class ReleaseSettings(FrozenModel):
    automatic: bool = True
    """Release a candidate that [meets the rule](../releases.md#automatic-releases). With false,
    every release is manual."""


class FleetMonitorSettings(FrozenModel):
    site_offline_hours: float = Field(24, ge=0, le=100_000)
    """Alert when a site has not been connected for this long. 0 is never."""


class CoordinatorSettings(HomeSettings):
    format: AtOnce[Literal[1]] = 1
    address: AfterRestart[HostPort]
    """`HOST:PORT` as the sites reach it. It goes into the certificate and the invitations."""
    listen: AfterRestart[HostPort | None] = None
    """`HOST:PORT` to listen on, behind a forwarded port. Unset: the port of `address`, on all IPv4
    addresses unless `address` is loopback."""
    approval_hours: AfterRestart[float] = Field(24, ge=0, le=720)
    """How long a job waits for the sites' approval and training hours."""
    backup: AtOnce[BackupSettings] = BackupSettings()
    http: AfterRestart[HttpListenerSettings] = HttpListenerSettings(port=8105)
    console: AtOnce[SignInSettings] = SignInSettings()
    releases: AtOnce[ReleaseSettings] = ReleaseSettings()
    retraining: AtOnce[RetrainingSettings] = RetrainingSettings()
    monitor: AtOnce[FleetMonitorSettings] = FleetMonitorSettings()

    @property
    def listen_address(self) -> tuple[str, int]:
        host, port = split_address(self.listen or self.address)
        return host if self.listen or is_loopback(host) else "0.0.0.0", port
