"""The storage node: C-ECHO, and C-STORE that succeeds only once the object is safe on disk."""

import logging
import shutil
import socket
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydicom.filereader import read_partial
from pydicom.tag import Tag
from pynetdicom import AE, AllStoragePresentationContexts, _config, evt
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from birads.errors import DensaError
from dicom_bridge.attributes import text
from dicom_bridge.peer import Peer
from dicom_bridge.syntaxes import SYNTAXES
from store.site.spool import Spool

log = logging.getLogger(__name__)

_SUCCESS = 0x0000
_OUT_OF_RESOURCES = 0xA700
_REJECTED_PERMANENTLY, _BY_SERVICE_USER, _CALLING_AE_UNKNOWN = 1, 1, 3
_MAX_PDU = 1 << 20
_STUDY_UID = Tag("StudyInstanceUID")
_ACCESSION = Tag("AccessionNumber")


@dataclass(frozen=True)
class Door:
    """Where the node listens, and whom and what it lets in. With no peers it lets in anyone."""

    ae_title: str
    host: str
    port: int
    peers: Sequence[Peer]
    max_associations: int
    max_object_bytes: int
    min_free_bytes: int


@contextmanager
def listening(door: Door, spool: Spool, scratch: Path) -> Iterator[None]:
    """Run the node in background threads. ``scratch`` is on the spool's file system."""
    # pynetdicom writes each object to a temporary file as it arrives, so memory stays flat.
    _config.STORE_RECV_CHUNKED_DATASET = True
    _config.LOG_HANDLER_LEVEL = "none"
    tempfile.tempdir = str(scratch)

    entity = AE(door.ae_title)
    entity.maximum_pdu_size = _MAX_PDU
    entity.maximum_associations = door.max_associations
    entity.add_supported_context(Verification)
    for context in AllStoragePresentationContexts:
        entity.add_supported_context(str(context.abstract_syntax), list(SYNTAXES))
    handlers: list[Any] = [
        (evt.EVT_CONN_OPEN, _send_at_once),
        (evt.EVT_REQUESTED, _admit, [door]),
        (evt.EVT_PDU_RECV, _limit_size, [door]),
        (evt.EVT_C_STORE, _store, [door, spool]),
        (evt.EVT_CONN_CLOSE, _drop_partial),
    ]
    try:
        entity.start_server((door.host, door.port), block=False, evt_handlers=handlers)
    except OSError as error:
        raise DensaError(
            f"Cannot listen for DICOM on {door.host}:{door.port} ({error.strerror}).",
            "Stop what uses that port, or change dicom.port or dicom.host in densa.toml.",
        ) from None
    try:
        yield
    finally:
        entity.shutdown()


def _send_at_once(event: evt.Event) -> None:
    _socket(event).setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _socket(event: evt.Event) -> socket.socket:
    connection: Any = event.assoc.dul.socket
    plain: socket.socket = connection.socket
    return plain


def _admit(event: evt.Event, door: Door) -> None:
    request: Any = event.assoc.requestor.primitive
    ae_title, address = request.calling_ae_title.strip(), event.assoc.requestor.address
    named = [peer for peer in door.peers if peer.ae_title == ae_title]
    if door.peers and not any(address in _addresses(peer.host) for peer in named):
        log.warning("Refused %r at %s. To admit it, add it to dicom.pacs.", ae_title, address)
        event.assoc.acse.send_reject(_REJECTED_PERMANENTLY, _BY_SERVICE_USER, _CALLING_AE_UNKNOWN)
        event.assoc.kill()


def _addresses(host: str) -> list[str]:
    try:
        return socket.gethostbyname_ex(host)[2]
    except (OSError, UnicodeError):
        log.warning("The PACS host name %s does not resolve.", host)
        return []


def _partial(event: evt.Event) -> Any:
    """The temporary file of the object that is arriving. pynetdicom has no public name for it."""
    return getattr(event.assoc.dimse.message, "_data_set_file", None)


def _limit_size(event: evt.Event, door: Door) -> None:
    partial = _partial(event)
    if partial and partial.tell() > door.max_object_bytes:
        log.warning("Cut off an object larger than dicom.max_object_mb.")
        with suppress(OSError):
            _socket(event).shutdown(socket.SHUT_RDWR)


def _drop_partial(event: evt.Event) -> None:
    if partial := _partial(event):
        Path(partial.name).unlink(missing_ok=True)


def _store(event: evt.Event, door: Door, spool: Spool) -> int:
    path = event.dataset_path
    if path.stat().st_size > door.max_object_bytes:
        log.warning("Refused an object larger than dicom.max_object_mb.")
        return _OUT_OF_RESOURCES
    if shutil.disk_usage(spool.folder).free < door.min_free_bytes:
        log.error("Refused an object: less than dicom.min_free_mb is free. Make room on the disk.")
        return _OUT_OF_RESOURCES
    try:
        spool.accept(path, *_study_of(path))
    except Exception:
        log.exception("Refused an object that could not be saved. Check the disk.")
        return _OUT_OF_RESOURCES
    return _SUCCESS


def _study_of(path: Path) -> tuple[str | None, str | None]:
    """The study UID and accession number, so that the study shows as pending at once."""
    try:
        with path.open("rb") as file:
            dataset = read_partial(
                file, lambda tag, *_: tag > _STUDY_UID, specific_tags=[_STUDY_UID, _ACCESSION]
            )
        return text(dataset, "StudyInstanceUID") or None, text(dataset, "AccessionNumber") or None
    except Exception:  # a damaged object is acknowledged too, and gets its reason later
        return None, None
