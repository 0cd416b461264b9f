"""Handle a C-STORE: pass the object to the intake, and report success once it is on disk."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from pynetdicom import evt

from dicom_bridge.intake import FailureReason, IncomingFile, Intake, StoreLimits
from dicom_bridge.network import pynetdicom_internals as internals
from enrollment.refused_connections import RejectionLog
from store.site.spool import Arrival, Spool

SUCCESS = 0x0000


class StoreHandler(Intake):
    """Inside the context, this intake also takes each object that pynetdicom receives."""

    def __init__(
        self, spool: Spool, scratch: Path, limits: StoreLimits, is_old: Callable[[str | None], bool]
    ) -> None:
        super().__init__(spool, scratch, limits, is_old)
        self.refusals = RejectionLog("DICOM")
        self._readers: dict[IncomingFile, Any] = {}
        self._cleanup = ExitStack()

    def store(self, event: evt.Event) -> int:
        """Handle a C-STORE, from a sender or as a part of our own C-GET."""
        sender = _sender_of(event)
        incoming: IncomingFile | None = internals.received_file(event)
        if incoming is None:
            self.refusals.add(sender, "Its C-STORE has no data set.")
            return FailureReason.CANNOT_UNDERSTAND.value
        request: Any = event.request
        move_originator = (request.MoveOriginatorApplicationEntityTitle or "").strip()
        fetched = event.assoc.is_requestor or move_originator == event.assoc.ae.ae_title
        arrival = Arrival(sop_uid=request.AffectedSOPInstanceUID, sender=sender, fetched=fetched)
        refusal = self.accept(incoming, arrival)
        self._readers.pop(incoming, None)
        if refusal:
            self.refusals.add(sender, refusal.cause)
            return refusal.reason.value
        return SUCCESS

    def sweep(self) -> None:
        """Delete the partial files of associations that have ended."""
        for incoming, reader in self._readers.copy().items():
            if not reader.is_alive() and not reader.assoc.is_alive():
                self._readers.pop(incoming, None)
                self.discard(incoming)

    def __enter__(self) -> Self:
        self._cleanup.enter_context(internals.receive_into_files(self._open_for_association))
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()
        for incoming in self._readers.copy():
            self.discard(incoming)

    def _open_for_association(self) -> IncomingFile:
        """pynetdicom calls it in the thread that reads the association's socket."""
        incoming = self.open()
        self._readers[incoming] = threading.current_thread()
        return incoming


def _sender_of(event: evt.Event) -> str:
    peer = event.assoc.acceptor if event.assoc.is_requestor else event.assoc.requestor
    return f"{peer.ae_title}@{peer.address}"
