"""Run every check. A check that cannot run is reported as failed, and the others still run."""

import sqlite3
import ssl
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from agent.backup.create import day_of_last_backup
from agent.delivery.pacs_route import dicom_tls_credentials
from agent.health.alert_codes import AlertCode
from agent.health.alerts import coordinator_alerts, site_alerts
from agent.health.database_check import recent_clean_check
from agent.health.doctor import gpu_checks, host_checks, peer_checks
from agent.health.doctor.finding import DoctorFinding
from agent.health.expiry import coordinator_credential_expiries, site_credential_expiries
from agent.home.daemon_state import read_daemon_state, settings_awaiting_restart, settings_in_use
from agent.home.settings.schema import CoordinatorSettings, SiteSettings
from agent.home.site import Site
from agent.home.site_or_coordinator import home_settings_file, open_site_or_coordinator
from birads.dates import format_local_time
from birads.errors import DensaError
from coordinator.job_history import ROUND_BYTES
from dicom_bridge.decoding.pool import DecoderPool
from dicom_bridge.decoding.transfer_syntaxes import TRANSFER_SYNTAXES
from runtime.progress import report_progress
from store import lock
from store.database import RESTORE_REMEDY, explain_sqlite_error

if TYPE_CHECKING:
    from agent.home.coordinator import CoordinatorHome

DoctorCheck = Callable[[], Iterable[DoctorFinding]]

_CHECKED_ELSEWHERE = (
    AlertCode.DECODER_FAILED,
    AlertCode.EXPIRING,
    AlertCode.DISK_FULL,
    AlertCode.DATABASE_DAMAGED,
)
_FATAL_ALERTS = (AlertCode.DAEMON_FAULT, AlertCode.STORING_FAILED, AlertCode.PICTURES_DAMAGED)


def run_doctor_checks(path: Path, *, deep: bool = False) -> Iterator[DoctorFinding]:
    """With ``deep``, every rendered image and the whole database are read, however large."""
    file = home_settings_file(path)
    yield from _run_check("permissions", partial(host_checks.check_permissions, path.absolute()))
    yield from _run_check("encryption", partial(host_checks.check_disk_encryption, path))
    yield from _run_check("sqlite", host_checks.check_sqlite)
    try:
        file.load()
    except DensaError as error:
        yield DoctorFinding.of("settings", error)
        return
    yield DoctorFinding("settings", "ok", f"{file.path} is valid.")
    try:
        home = open_site_or_coordinator(path)
    except (DensaError, OSError) as error:
        yield _finding_from_error("database", error)
        return
    checks = _site_checks(home, deep=deep) if isinstance(home, Site) else _coordinator_checks(home)
    common: list[tuple[str, DoctorCheck]] = [
        ("settings", partial(_check_settings, home)),
        ("database", partial(_check_database, home, deep=deep)),
        ("certificates", partial(_check_certificates, home)),
        ("clock", host_checks.check_time_sync),
        ("limits", lambda: host_checks.check_resource_limits(read_daemon_state(home))),
        ("ports", partial(_check_ports, home)),
    ]
    for name, check in (*common, *checks):
        yield from _run_check(name, check)
    yield from _run_check("daemon", partial(_check_daemon, home))


def run_pacs_checks(site: Site) -> Iterator[DoctorFinding]:
    for name, check in _site_checks(site, deep=False):
        if name == "pacs":
            yield from _run_check(name, check)


def _site_checks(site: Site, *, deep: bool) -> Iterator[tuple[str, DoctorCheck]]:
    settings = settings_in_use(site)
    yield "disk", partial(host_checks.check_disk_space, site.home, settings.dicom.min_free_mb << 20)
    yield "decoders", _check_decoders
    yield "gpu", partial(gpu_checks.check_gpu, settings)
    yield "model", partial(_check_model, site)
    if deep:
        yield "pictures", partial(_check_pictures, site)
    yield "pacs", partial(peer_checks.check_pacs, site)
    yield "ris", partial(peer_checks.check_ris, site.settings.results.ris)
    yield "coordinator", partial(peer_checks.check_coordinator, site)


def _coordinator_checks(coordinator: "CoordinatorHome") -> Iterator[tuple[str, DoctorCheck]]:
    yield "disk", partial(host_checks.check_disk_space, coordinator.home, ROUND_BYTES)


def _check_settings(home: "Site | CoordinatorHome") -> Iterator[DoctorFinding]:
    if changed := settings_awaiting_restart(home):
        text = f"The daemon still uses the previous value of {', '.join(changed)}."
        yield DoctorFinding("settings", "warning", text, "Restart it.")


def _check_ports(home: "Site | CoordinatorHome") -> Iterator[DoctorFinding]:
    """Check the ports that the daemon has open, and those that it will open at its next start."""
    held = _listen_addresses(home, settings_in_use(home)) if lock.is_held(home.lock) else {}
    for setting, address in held.items():
        yield from host_checks.check_port(setting, address, is_running=True)
    for setting, address in _listen_addresses(home, home.settings).items():
        if address[1] not in (port for _, port in held.values()):
            yield from host_checks.check_port(setting, address, is_running=False)


def _listen_addresses(
    home: "Site | CoordinatorHome", settings: SiteSettings | CoordinatorSettings
) -> dict[str, tuple[str, int]]:
    http = {"http.port": (settings.http.host, settings.http.port)}
    if isinstance(settings, CoordinatorSettings):
        has_console = not isinstance(home, Site) and home.has_console()
        return {"address": settings.listen_address} | (http if has_console else {})
    dicom, hl7 = settings.dicom, settings.hl7
    feed = {"hl7.port": (hl7.listen_host, hl7.port)} if hl7.enabled else {}
    node = {"dicom.port": (dicom.listen_host, dicom.port)} if dicom.enabled else {}
    return node | http | feed


def _run_check(name: str, check: DoctorCheck) -> Iterator[DoctorFinding]:
    report_progress(f"Checking the {name}")
    try:
        yield from check()
    except (DensaError, OSError, sqlite3.Error) as error:
        yield _finding_from_error(name, error)


def _finding_from_error(name: str, error: Exception) -> DoctorFinding:
    known = explain_sqlite_error(error) if isinstance(error, sqlite3.Error) else error
    if isinstance(known, DensaError):
        return DoctorFinding.of(name, known)
    cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) else "it failed"
    return DoctorFinding(
        name, "failed", f"It cannot be checked ({cause}).", "Fix that, or restore a backup."
    )


def _check_database(home: "Site | CoordinatorHome", *, deep: bool) -> Iterator[DoctorFinding]:
    if isinstance(home, Site) and not deep and (at := recent_clean_check(home)):
        text = f"It passed SQLite's integrity check at {format_local_time(at)}. --deep repeats it."
        yield DoctorFinding("database", "ok", text)
    elif damage := home.db.damage():
        yield DoctorFinding("database", "failed", f"It is damaged ({damage}).", RESTORE_REMEDY)
        return
    else:
        yield DoctorFinding("database", "ok", "It passes SQLite's integrity check.")
    if day := day_of_last_backup(home.audit):
        yield DoctorFinding("backup", "ok", f"The last backup is from {day}.")
    else:
        yield DoctorFinding(
            "backup", "warning", "No backup has been made.", "Run `densa backup FILE`."
        )


def _check_certificates(home: "Site | CoordinatorHome") -> Iterator[DoctorFinding]:
    if isinstance(home, Site):
        expiries = list(site_credential_expiries(home))
    else:
        expiries = list(coordinator_credential_expiries(home))
    http = home.settings.http
    if http.tls_certificate or http.tls_key:
        try:
            certificate, key = (
                home.home / (each or "") for each in (http.tls_certificate, http.tls_key)
            )
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, "")
        except OSError:
            yield DoctorFinding(
                "certificates",
                "failed",
                "http.tls_certificate and http.tls_key cannot be loaded.",
                "Name PEM files that belong together, with a key that has no passphrase.",
            )
    for expiry in expiries:
        if alert := expiry.alert:
            is_fatal = expiry.has_expired and expiry.is_critical
            yield DoctorFinding(
                "certificates", "failed" if is_fatal else "warning", alert.problem, alert.remedy
            )
        else:
            yield DoctorFinding(
                "certificates", "ok", f"{expiry.what} is valid until {expiry.expires_at:%Y-%m-%d}."
            )
    if not expiries:
        yield DoctorFinding("certificates", "skipped", "No certificate is in use.")
    if isinstance(home, Site) and home.settings.dicom.tls_certificate:
        dicom_tls_credentials(home).server()


def _check_decoders() -> Iterator[DoctorFinding]:
    with DecoderPool(processes=1) as decoders:
        failed = [syntax.name for syntax in TRANSFER_SYNTAXES if not decoders.decodes(syntax)]
    if failed:
        text = f"These fail their self-test: {', '.join(failed)}."
        yield DoctorFinding("decoders", "failed", text, "Install Densa again.")
    else:
        yield DoctorFinding(
            "decoders",
            "ok",
            f"All {len(TRANSFER_SYNTAXES)} transfer syntaxes pass their self-test.",
        )


def _check_model(site: Site) -> Iterator[DoctorFinding]:
    if (serving := site.models.serving_id()) is None:
        remedy = "Take part in a job or import a bundle, and then promote it."
        yield DoctorFinding(
            "model", "warning", "There is no serving model, so no study is assessed.", remedy
        )
    elif damage := site.models.damage(serving):
        yield DoctorFinding.of("model", damage)
    else:
        yield DoctorFinding("model", "ok", f"The bundle of {serving} is intact.")


def _check_pictures(site: Site) -> Iterator[DoctorFinding]:
    names = site.pictures.names()
    # Read them all, because reading is what records an image as damaged.
    damaged = [name for name in names if not site.pictures.is_intact(name)]
    if not damaged:
        yield DoctorFinding("pictures", "ok", f"All rendered images can be read ({len(names):,}).")
    site.pictures.recheck_damaged()


def _check_daemon(home: "Site | CoordinatorHome") -> Iterator[DoctorFinding]:
    if lock.is_held(home.lock):
        yield DoctorFinding("daemon", "ok", "It is running.")
    else:
        unit = "densa" if isinstance(home, Site) else "densa-coordinator"
        serve = "densa serve" if isinstance(home, Site) else "densa coordinator serve"
        remedy = f"Run `systemctl start {unit}`, start its container, or run `{serve}`."
        yield DoctorFinding("daemon", "warning", "It is stopped.", remedy)
    for alert in site_alerts(home) if isinstance(home, Site) else coordinator_alerts(home):
        if alert.code not in _CHECKED_ELSEWHERE:
            is_fatal = alert.code in _FATAL_ALERTS
            yield DoctorFinding(
                alert.code, "failed" if is_fatal else "warning", alert.problem, alert.remedy
            )
