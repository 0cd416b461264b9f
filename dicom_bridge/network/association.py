"""Densa's application entity, and associations that it requests from another node."""

import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext

from birads.errors import DensaError
from dicom_bridge.network import pynetdicom_internals as internals
from dicom_bridge.network.negotiation import MAX_UID_LENGTH
from dicom_bridge.network.pdu_reader import (
    IDLE_TIMEOUT_SECONDS,
    MAX_PDU,
    install_pdu_reader,
)
from dicom_bridge.network.peer import RemoteAe

IMPLEMENTATION_UID = "2.25.235744215188061274726299714734372588988"
IMPLEMENTATION_NAME = "DENSA"
HANDSHAKE_SECONDS = 15

internals.configure(max_uid_length=MAX_UID_LENGTH)


class PeerError(DensaError):
    """Another node cannot be reached, or rejects Densa. The fault is not in any study."""


class NoPresentationContextError(PeerError):
    """The node is up, but accepts none of the SOP classes that were proposed."""


@dataclass(frozen=True)
class ScuConfig:
    """The calling AE title, the node to call, and the TLS context if TLS is used."""

    ae_title: str
    to: RemoteAe
    tls: ssl.SSLContext | None = None


def new_application_entity(ae_title: str) -> AE:
    entity = AE(ae_title)
    entity.implementation_class_uid = IMPLEMENTATION_UID
    entity.implementation_version_name = IMPLEMENTATION_NAME
    entity.maximum_pdu_size = MAX_PDU
    entity.connection_timeout = entity.acse_timeout = HANDSHAKE_SECONDS
    entity.dimse_timeout = entity.network_timeout = IDLE_TIMEOUT_SECONDS
    return entity


@contextmanager
def open_association(
    config: ScuConfig,
    contexts: Sequence[PresentationContext],
    extended_negotiation: Sequence[Any] = (),
    handlers: Sequence[Any] = (),
) -> Iterator[Association]:
    """Open an association for use by one thread. At least one of the contexts is accepted."""
    connected = False

    def on_connection_open(event: evt.Event) -> None:
        nonlocal connected
        install_pdu_reader(event.assoc)
        internals.keep_dimse_responses(event.assoc)
        connected = True

    peer = config.to
    entity = new_application_entity(config.ae_title)
    internals.request_on_daemon_threads(entity)
    try:
        association = entity.associate(
            peer.host,
            peer.port or 104,
            list(contexts),
            peer.ae_title,
            MAX_PDU,
            ext_neg=list(extended_negotiation),
            tls_args=(config.tls, peer.host) if config.tls else None,
            evt_handlers=[(evt.EVT_CONN_OPEN, on_connection_open), *handlers],
        )
    except (OSError, UnicodeError):
        raise PeerError(f"The host of {peer} does not resolve.", "Check its name.") from None
    if not association.is_established:
        raise _association_error(config, association, connected=connected)
    try:
        yield association
    except BaseException:
        association.abort()
        raise
    association.release()


def _association_error(
    config: ScuConfig, association: Association, *, connected: bool
) -> PeerError:
    if not connected:
        remedy = "Check that it runs, and check its host, its port and the firewall."
        if not config.tls:
            return PeerError(f"{config.to} cannot be reached.", remedy)
        return PeerError(
            f"{config.to} cannot be reached over TLS.",
            f"{remedy} Also check that dicom.tls_authority has signed its certificate "
            "for that host name.",
        )
    if association.rejected_contexts:
        rejected = {str(each.abstract_syntax.name) for each in association.rejected_contexts}  # type: ignore[union-attr]
        return NoPresentationContextError(
            f"{config.to} did not accept {' or '.join(sorted(rejected)[:3])}.",
            f"Allow that there for {config.ae_title}.",
        )
    reason = ""
    if association.is_rejected and (rejection := association.acceptor.primitive):
        with suppress(KeyError):
            reason = f" ({rejection.reason_str})"
    return PeerError(
        f"{config.to} did not accept an association{reason}.",
        f"Check its AE title, whether it expects TLS, and that it knows {config.ae_title} "
        "at this host.",
    )
