"""The site's DICOM node and HL7 port, from its settings."""

import logging
from collections.abc import Sequence
from functools import partial

from agent.delivery.pacs_route import dicom_tls_credentials
from agent.delivery.study_age import is_old_study
from agent.home.site import Site
from agent.home.state_keys import FAILED_SYNTAXES
from agent.privacy.erased_studies import discard_if_erased
from birads.errors import DensaError
from dicom_bridge.decoding.pool import DecoderPool
from dicom_bridge.decoding.transfer_syntaxes import TRANSFER_SYNTAXES
from dicom_bridge.intake import StoreLimits
from dicom_bridge.network.storage_scp import StorageScpConfig
from dicom_bridge.network.store_handler import StoreHandler
from ris_bridge.hl7.listener import MllpListenerConfig

log = logging.getLogger(__name__)


def working_syntaxes(site: Site, decoders: DecoderPool) -> Sequence[str]:
    """The transfer syntaxes that pass their self-test on this host. No other is received."""
    syntaxes = [syntax for syntax in TRANSFER_SYNTAXES if decoders.decodes(syntax)]
    failed = [syntax.name for syntax in TRANSFER_SYNTAXES if syntax not in syntaxes]
    site.shared_state.set(FAILED_SYNTAXES, failed)
    if not syntaxes:
        raise DensaError("No transfer syntax passes its self-test.", "Reinstall Densa.")
    for name in failed:
        log.warning("%s fails its self-test, and is not offered. Reinstall Densa.", name)
    return syntaxes


def storage_scp_config(site: Site, syntaxes: Sequence[str]) -> StorageScpConfig:
    dicom = site.settings.dicom
    tls = dicom_tls_credentials(site).server() if dicom.tls else None
    return StorageScpConfig(
        ae_title=dicom.ae_title,
        host=dicom.listen_host,
        port=dicom.port,
        peers=dicom.peers,
        max_associations=dicom.max_associations,
        syntaxes=syntaxes,
        tls=tls,
    )


def mllp_listener_config(site: Site) -> MllpListenerConfig:
    hl7 = site.settings.hl7
    tls = dicom_tls_credentials(site).server() if hl7.tls else None
    return MllpListenerConfig(hl7.listen_host, hl7.port, hl7.senders, tls)


def create_intake(site: Site, syntaxes: Sequence[str] = TRANSFER_SYNTAXES) -> StoreHandler:
    dicom = site.settings.dicom
    limits = StoreLimits(dicom.max_object_mb << 20, dicom.min_free_mb << 20, syntaxes)
    intake = StoreHandler(
        site.spool, site.scratch, limits, lambda day: is_old_study(site.settings, day)
    )
    intake.discards = partial(discard_if_erased, site)
    return intake
