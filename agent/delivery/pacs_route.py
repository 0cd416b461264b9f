"""How the site calls a PACS, which is named as AET@HOST:PORT or by a DICOMweb URL."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from agent.delivery.stores import DicomClientHome
from agent.home.daemon_state import settings_in_use
from dicom_bridge.dicomweb.url import is_url, origin_of
from dicom_bridge.network.association import ScuConfig
from dicom_bridge.network.peer import RemoteAe
from dicom_bridge.network.storage_scu import ObjectSender, open_storage_scu
from dicom_bridge.network.tls import TlsCredentials

if TYPE_CHECKING:
    from dicom_bridge.dicomweb.archive_session import ArchiveConfig


def dicom_tls_credentials(site: DicomClientHome) -> TlsCredentials:
    """The files that the settings name now. A client loads them again for each connection."""
    dicom = site.settings_file.current().dicom
    files = dicom.tls_certificate, dicom.tls_key, dicom.tls_authority
    return TlsCredentials(*(site.home / file if file else None for file in files))


def route_to_pacs(site: DicomClientHome, pacs: str, *, tls: bool) -> ScuConfig:
    context = dicom_tls_credentials(site).client() if tls else None
    return ScuConfig(settings_in_use(site).dicom.ae_title, RemoteAe.parse(pacs), context)


def route_to_archive(site: DicomClientHome, url: str) -> "ArchiveConfig":
    """The credentials go only to a host that the settings name, and not to any --pacs."""
    # A site without DICOMweb never loads an HTTP client for it.
    from dicom_bridge.dicomweb.archive_session import ArchiveConfig
    from dicom_bridge.dicomweb.credentials import OAuthClient, TokenFile
    from dicom_bridge.dicomweb.http_session import HttpConfig

    settings, home = site.settings, site.home
    web = settings.dicomweb
    http = HttpConfig(web.tls_authority and home / web.tls_authority, web.proxy)
    if origin_of(url) in map(origin_of, settings.archive_urls):
        if web.token_file:
            return ArchiveConfig(url, http, TokenFile(home / web.token_file))
        if web.token_url and web.client_secret_file:
            secret = home / web.client_secret_file
            client = OAuthClient(web.token_url, web.client_id, secret, web.scope, http)
            return ArchiveConfig(url, http, client)
    return ArchiveConfig(url, http)


def open_object_sender(
    site: DicomClientHome, pacs: str, sop_classes: Iterable[str], *, tls: bool
) -> AbstractContextManager[ObjectSender]:
    if is_url(pacs):
        from dicom_bridge.dicomweb.stow_client import open_stow_client

        return open_stow_client(route_to_archive(site, pacs))
    return open_storage_scu(route_to_pacs(site, pacs, tls=tls), sop_classes)
