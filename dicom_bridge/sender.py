"""Send files to a storage node by C-STORE, as a PACS would."""

import socket
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

from pydicom.errors import InvalidDicomError
from pydicom.filereader import read_file_meta_info
from pynetdicom import AE, _config

from birads.errors import DensaError, InputError
from dicom_bridge.peer import Peer

_TIMEOUT_SECONDS = 120


def send_files(paths: Sequence[Path], ae_title: str, to: Peer) -> Generator[Path, None, None]:
    """Send the files unchanged over one association, and yield each once it is acknowledged."""
    _config.STORE_SEND_CHUNKED_DATASET = True
    _config.LOG_HANDLER_LEVEL = "none"
    entity = AE(ae_title)
    entity.connection_timeout = entity.acse_timeout = _TIMEOUT_SECONDS
    entity.dimse_timeout = entity.network_timeout = _TIMEOUT_SECONDS
    for sop_class, syntax in sorted({_context(path) for path in paths}):
        entity.add_requested_context(sop_class, syntax)
    association = entity.associate(to.host, to.port or 104, ae_title=to.ae_title)
    refused = f"{to.ae_title} at {to.host}:{to.port} did not accept"
    if not association.is_established:
        raise DensaError(f"{refused} an association.", "Check its log.")
    try:
        connection: Any = association.dul.socket
        connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for path in paths:
            try:
                status = association.send_c_store(path).get("Status")
            except (ValueError, RuntimeError):
                status = None
            if status != 0:
                raise DensaError(f"{refused} {path}.", "Check its log, and the file's syntax.")
            yield path
    except BaseException:
        association.abort()
        raise
    association.release()


def _context(path: Path) -> tuple[str, str]:
    try:
        meta = read_file_meta_info(path)
        return meta.MediaStorageSOPClassUID, meta.TransferSyntaxUID
    except (InvalidDicomError, AttributeError, EOFError):
        raise InputError(f"{path} is not a DICOM file.", "Move it out of the folder.") from None
