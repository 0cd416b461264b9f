"""Checks that call the PACS, the RIS and the coordinator."""

import socket
from collections.abc import Iterator
from http import HTTPStatus

from pynetdicom import build_context
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from agent.delivery.pacs_route import route_to_archive, route_to_pacs
from agent.health.doctor.finding import DoctorFinding
from agent.health.stores import HealthStores
from agent.home import clock
from agent.home.daemon_state import settings_in_use
from agent.home.settings.schema import SiteSettings
from agent.participation.enrollment import open_coordinator_client
from birads.errors import DensaError
from dicom_bridge.dicomweb.url import is_local, is_url
from dicom_bridge.network.association import open_association
from enrollment.names import is_loopback, resolve_host, split_address
from enrollment.scopes import TokenScope

_ONLY_STORES = (HTTPStatus.FORBIDDEN, HTTPStatus.METHOD_NOT_ALLOWED)


def check_pacs(site: HealthStores) -> Iterator[DoctorFinding]:
    settings = settings_in_use(site)
    if not settings.dicom.enabled:
        yield from _check_stow_senders(site, settings)
    senders = settings.dicom.peers if settings.dicom.enabled else []
    for peer in senders:
        if not resolve_host(peer.host):
            text = f"The host of {peer} in dicom.pacs does not resolve, so it is not admitted."
            yield DoctorFinding("pacs", "failed", text, "Check its name, or give its address.")
    called = {(each.pacs, each.tls) for each in (settings.results, settings.backfill) if each.pacs}
    if not called:
        called = {(str(peer), settings.dicom.tls) for peer in senders if peer.port}
    for url in dict.fromkeys(settings.archive_urls):
        yield _check_archive(site, url, is_searched=url == settings.backfill.pacs)
    for address, tls in sorted(called):
        if not is_url(address):
            yield _check_dicom_node(site, address, tls=tls)
    if not called:
        yield DoctorFinding(
            "pacs", "skipped", "Neither results.pacs nor backfill.pacs names a PACS to call."
        )


def _check_dicom_node(site: HealthStores, address: str, *, tls: bool) -> DoctorFinding:
    try:
        with open_association(
            route_to_pacs(site, address, tls=tls), [build_context(Verification)]
        ) as association:
            status = association.send_c_echo().get("Status")
        if status != 0:
            raise DensaError(f"{address} does not answer C-ECHO.", "See its log.")
    except DensaError as error:
        return DoctorFinding.of("pacs", error)
    return DoctorFinding("pacs", "ok", f"{address} answers C-ECHO.")


def _check_archive(site: HealthStores, url: str, *, is_searched: bool) -> DoctorFinding:
    """DICOMweb has no echo, so this searches. It stores nothing."""
    from dicom_bridge.dicomweb.archive import probe_archive
    from dicom_bridge.dicomweb.archive_session import StatusError

    try:
        probe_archive(route_to_archive(site, url))
    except DensaError as error:
        if not is_searched and isinstance(error, StatusError) and error.status in _ONLY_STORES:
            text = f"{url} answers. It does not let Densa search, which results do not need."
            return DoctorFinding("pacs", "ok", text)
        return DoctorFinding.of("pacs", error)
    return DoctorFinding("pacs", "ok", f"{url} answers QIDO-RS.")


def _check_stow_senders(site: HealthStores, settings: SiteSettings) -> Iterator[DoctorFinding]:
    """Without the DICOM listener, images arrive only if some sender can use STOW-RS."""
    if not any(TokenScope.STORE in token.scopes for token in site.tokens.all()):
        text = "dicom.enabled is off, and no token may store, so no PACS can send images."
        remedy = "Run `densa token create pacs --scope store`."
        yield DoctorFinding("pacs", "warning", text, remedy)
    if is_loopback(settings.http.host) and not all(map(is_local, settings.archive_urls)):
        text = "dicom.enabled is off, and only this host can reach the port for STOW-RS."
        remedy = "Unless a proxy here forwards to it, set http.host and its certificate."
        yield DoctorFinding("pacs", "warning", text, remedy)


def check_ris(address: str | None) -> Iterator[DoctorFinding]:
    if address:
        try:
            socket.create_connection(split_address(address), 10).close()
        except OSError as error:
            text = f"{address} cannot be reached ({error.strerror or 'timed out'})."
            yield DoctorFinding("ris", "failed", text, "Check results.ris and the firewall.")
        else:
            yield DoctorFinding("ris", "ok", f"{address} accepts connections.")


def check_coordinator(site: HealthStores) -> Iterator[DoctorFinding]:
    if site.membership() is None:
        yield DoctorFinding("coordinator", "skipped", "The site is not enrolled.")
        return
    with open_coordinator_client(site) as client:
        try:
            client.trust()
        except DensaError as error:
            yield DoctorFinding.of("coordinator", error)
        else:
            yield DoctorFinding(
                "coordinator", "ok", f"{client.membership.address} knows this site."
            )
    if problem := clock.describe_clock_skew(client.skew):
        yield DoctorFinding("clock", "warning", problem, "Synchronise both clocks with NTP.")
    elif client.skew is not None:
        yield DoctorFinding("clock", "ok", "The clock agrees with the coordinator's.")
