"""The storage node's door: whom it lets in, and what it offers them."""

import logging
import socket
import ssl
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pynetdicom import AllStoragePresentationContexts, build_context, evt
from pynetdicom.association import Association
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from birads.errors import DensaError
from dicom_bridge.connection import HANDSHAKE_SECONDS, new_entity
from dicom_bridge.intake import Intake
from dicom_bridge.peer import Peer
from dicom_bridge.wire import tune
from enrollment.names import addresses_of

log = logging.getLogger(__name__)

STORAGE_CLASSES = frozenset(each.abstract_syntax for each in AllStoragePresentationContexts)
MAX_WAITING = 64
"""Connections that have not asked for an association yet. More are closed, unless from a PACS."""

# The result, source and reason of an A-ASSOCIATE-RJ (PS3.8 9.3.4).
_CALLING_AE_UNKNOWN = 1, 1, 3
_CALLED_AE_UNKNOWN = 1, 1, 7
_LOCAL_LIMIT_EXCEEDED = 2, 3, 2


@dataclass(frozen=True)
class Door:
    """Where the node listens, and whom it lets in. With no peers it lets in anyone."""

    ae_title: str
    host: str
    port: int
    peers: Sequence[Peer]
    max_associations: int
    syntaxes: Sequence[str]
    tls: ssl.SSLContext | None = None


@contextmanager
def listening(door: Door, intake: Intake) -> Iterator[None]:
    """Run the node in background threads."""
    entity, keeper = new_entity(door.ae_title), _Keeper(door)
    entity.maximum_associations = 1 << 16  # its own count would include strangers at the door
    entity.add_supported_context(Verification)
    handlers: list[Any] = [
        (evt.EVT_CONN_OPEN, keeper.greet),
        (evt.EVT_REQUESTED, keeper.admit),
        (evt.EVT_C_STORE, intake.store),
    ]
    try:
        server = entity.start_server((door.host, door.port), block=False, evt_handlers=handlers)
    except OSError as error:
        raise DensaError(
            f"Cannot listen for DICOM on {door.host}:{door.port} ({error.strerror}).",
            "Stop what uses that port, or change dicom.port or dicom.host in densa.toml.",
        ) from None
    assert server is not None
    assert server.socket is not None
    server.socket.listen(socket.SOMAXCONN)  # the default of 5 makes a burst of senders wait
    try:
        yield
    finally:
        entity.shutdown()


class _Keeper:
    """pynetdicom ignores an error in these handlers and carries on, so they fail shut."""

    def __init__(self, door: Door) -> None:
        self._door = door
        self._inside: list[Association] = []
        self._lock = threading.Lock()

    def greet(self, event: evt.Event) -> None:
        connection: Any = event.assoc.dul.socket
        address, is_welcome = event.assoc.requestor.address, False
        try:
            crowd = len(event.assoc.ae.active_associations) - self._door.max_associations
            if crowd >= MAX_WAITING and not _is_at(self._door.peers, address):
                return
            if self._door.tls:
                # Here, in the connection's own thread, a stalled handshake holds up nobody else.
                connection.socket.settimeout(HANDSHAKE_SECONDS)
                connection.socket = self._door.tls.wrap_socket(connection.socket, server_side=True)
            tune(event)
            is_welcome = True
        except OSError as error:
            log.warning(
                "No TLS with %s (%s). Check that it uses TLS, and its certificate.",
                address,
                getattr(error, "reason", None) or type(error).__name__,
            )
        finally:
            if not is_welcome:
                connection.socket.close()

    def admit(self, event: evt.Event) -> None:
        rejection: tuple[int, int, int] | None = _LOCAL_LIMIT_EXCEEDED
        try:
            rejection = self._objection(event.assoc)
        finally:
            if rejection:
                event.assoc.acse.send_reject(*rejection)
                event.assoc.kill()
        if not rejection:
            self._offer(event.assoc)

    def _objection(self, association: Association) -> tuple[int, int, int] | None:
        door, address = self._door, association.requestor.address
        request: Any = association.requestor.primitive
        calling, called = request.calling_ae_title.strip(), request.called_ae_title.strip()
        if door.peers and not _is_at((p for p in door.peers if p.ae_title == calling), address):
            log.warning("Refused %r at %s. To admit it, add it to dicom.pacs.", calling, address)
            return _CALLING_AE_UNKNOWN
        if door.peers and called != door.ae_title:
            log.warning("Refused %r, which called %r. We are %r.", calling, called, door.ae_title)
            return _CALLED_AE_UNKNOWN
        with self._lock:
            self._inside = [each for each in self._inside if _is_open(each)]
            if len(self._inside) >= door.max_associations:
                log.warning("Asked %r to come back later: dicom.max_associations.", calling)
                return _LOCAL_LIMIT_EXCEEDED
            self._inside.append(association)
        return None

    def _offer(self, association: Association) -> None:
        """Only what was asked for, since pynetdicom copies all standing offers for each caller."""
        asked = {each.abstract_syntax for each in association.requestor.requested_contexts}
        association.acceptor.supported_contexts = [
            build_context(Verification),
            *(build_context(str(each), [*self._door.syntaxes]) for each in asked & STORAGE_CLASSES),
        ]


def _is_open(association: Association) -> bool:
    return association.is_alive() and not (association.is_released or association.is_aborted)


def _is_at(peers: Iterable[Peer], address: str) -> bool:
    for host in {peer.host for peer in peers}:
        if address in (addresses := addresses_of(host)):
            return True
        if not addresses:
            log.warning("The PACS host name %s does not resolve.", host)
    return False
