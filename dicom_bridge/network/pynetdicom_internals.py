"""Every use of pynetdicom's private names, and every replacement of one of its functions.

pynetdicom has no public hooks for these, so its version is pinned.
tests/dicom_bridge/test_library_internals.py fails when one of the names is gone.
"""

import select
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from pynetdicom import _config, dimse_messages, evt
from pynetdicom.association import Association
from pynetdicom.pdu import A_ASSOCIATE_RQ
from pynetdicom.transport import AssociationServer, AssociationSocket, RequestHandler

# The states, events and actions of the upper layer's state machine (PS3.8 9.2).
ESTABLISHED = "Sta6"
REQUEST_RECEIVED = "Evt6"
CONNECTION_CLOSED = "Evt17"
INVALID_PDU = "Evt19"
PROTOCOL_ERROR = "AA-8"

_IDLE_AFTER_SECONDS = 1.0
_IDLE_REACTOR_SECONDS = 1.0  # between an idle association's checks of its timeout
_IDLE_SEND_SECONDS = 0.2  # the longest that a PDU waits to be sent on an idle association


def configure(*, max_uid_length: int) -> None:
    """Keep data sets out of the log, and accept UIDs that are longer than the standard allows."""
    _config.LOG_HANDLER_LEVEL = "none"
    _config.LOG_REQUEST_IDENTIFIERS = False
    _config.LOG_RESPONSE_IDENTIFIERS = False
    _config.VALIDATORS["UI"] = lambda uid: (0 < len(uid) <= max_uid_length, "is empty or too long")


def send_files_without_decoding() -> None:
    """Make a C-STORE of a path send the file's bytes as they are."""
    _config.STORE_SEND_CHUNKED_DATASET = True


@contextmanager
def receive_into_files(open_file: Callable[[], object]) -> Iterator[None]:
    """Write the data set of each incoming C-STORE to a file that ``open_file`` returns."""
    module = vars(dimse_messages)
    original = module["NamedTemporaryFile"]
    module["NamedTemporaryFile"] = lambda **_: open_file()
    _config.STORE_RECV_CHUNKED_DATASET = True
    try:
        yield
    finally:
        _config.STORE_RECV_CHUNKED_DATASET = False
        module["NamedTemporaryFile"] = original


def received_file(event: evt.Event) -> Any:
    """Return the file that holds a C-STORE's data set, or None if it has no data set."""
    request: Any = event.request
    return request._dataset_file


def file_being_received(association: Any) -> Any:
    """Return the file that the incoming C-STORE is being written to, or None."""
    message = association.dimse.message
    return message._data_set_file if message else None


def create_acceptor(server: AssociationServer, connection: socket.socket) -> Association:
    """Return an association for an accepted connection, without starting its threads."""
    return _UnstartedRequestHandler(connection, connection.getpeername(), server).association


def start_acceptor(association: Any, request: A_ASSOCIATE_RQ) -> None:
    """Start an association whose A-ASSOCIATE-RQ has already been read from the connection."""
    association.dul._recv_pdu.put(request)
    association.dul.event_queue.put(REQUEST_RECEIVED)
    association.start()


def is_accepted_context(association: Any, context_id: int) -> bool:
    return context_id in association._accepted_cx


def replace_socket_reading(association: Any, receive: Callable[[int], bytearray]) -> None:
    """Read from the connection with ``receive``, and check it for data with poll()."""
    association.dul.socket.__class__ = _PolledSocket
    association.dul.socket.recv = receive


def wrap_pdu_reading(association: Any, wrapper: Callable[[Callable[[], None]], None]) -> None:
    """Call ``wrapper(read_pdu)`` when the connection has data."""
    dul = association.dul
    dul._read_pdu_data = partial(wrapper, dul._read_pdu_data)


def filter_received_pdus(association: Any, convert: Callable[[bytearray], object]) -> None:
    """Pass the bytes of each PDU through ``convert`` before they are decoded."""
    decode = association.dul._decode_pdu
    association.dul._decode_pdu = lambda pdu: decode(convert(pdu))


def wrap_state_machine(
    association: Any, wrapper: Callable[[Callable[[str], None], str], None]
) -> None:
    """Call ``wrapper(do_action, event)`` for each event of the state machine."""
    machine = association.dul.state_machine
    machine.do_action = partial(wrapper, machine.do_action)


def wrap_request_handling(
    association: Any, wrapper: Callable[[Callable[[Any, int], None], Any, int], None]
) -> None:
    """Call ``wrapper(serve, message, context_id)`` for each DIMSE request."""
    association._serve_request = partial(wrapper, association._serve_request)


def abort_and_wait(association: Any) -> None:
    """pynetdicom's own `abort` does not block while any event handler is running."""
    association._abort_blocking()


def call_before_abort(association: Any, callback: Callable[[], None]) -> None:
    """Call ``callback`` whenever this side is about to abort the association."""
    abort = association._abort_blocking

    def notify_and_abort(*arguments: Any, **keywords: Any) -> None:
        callback()
        abort(*arguments, **keywords)

    association._abort_blocking = notify_and_abort


def request_on_daemon_threads(entity: Any) -> None:
    """Let the process end after Ctrl-C during a request for an association, or its release.

    pynetdicom then leaves the upper layer's thread running, and Python would wait for it for ever.
    """
    create_socket = entity._create_socket

    def create_socket_for_daemon(association: Association, *arguments: Any) -> Any:
        association.dul.daemon = True
        return create_socket(association, *arguments)

    entity._create_socket = create_socket_for_daemon


def keep_dimse_responses(association: Any) -> None:
    """Stop a requestor's reactor thread from taking the response that a request waits for.

    On a busy host the reactor can miss the signal to pause, and then drops the response. It is
    the only caller that asks for a message without blocking.
    """
    get_message = association.dimse.get_msg
    association.dimse.get_msg = lambda block=False: get_message(block) if block else (None, None)


def sleep_while_idle(association: Any) -> None:
    """Let the two threads of an idle acceptor block. Otherwise each wakes every millisecond.

    Incoming data wakes both at once. While a data set arrives, the association's own thread
    sleeps until it is complete. Call `replace_socket_reading` first.
    """
    has_event = threading.Event()
    last_event_at = time.monotonic()
    get_message = association.dimse.get_msg

    def is_idle() -> bool:
        is_established = association.dul.state_machine.current_state == ESTABLISHED
        return is_established and time.monotonic() - last_event_at > _IDLE_AFTER_SECONDS

    def on_event(do_action: Callable[[str], None], event: str) -> None:
        nonlocal last_event_at
        try:
            do_action(event)
        finally:
            last_event_at = time.monotonic()
            has_event.set()

    def wait_for_message(*, block: bool = False) -> Any:
        if is_idle() or file_being_received(association):
            has_event.wait(_IDLE_REACTOR_SECONDS)
        has_event.clear()
        return get_message(block)

    wrap_state_machine(association, on_event)
    association.dimse.get_msg = wait_for_message
    association.dul.socket.wait_seconds = lambda: _IDLE_SEND_SECONDS if is_idle() else 0


class _UnstartedRequestHandler(RequestHandler):
    def handle(self) -> None:
        self.association = self._create_association()


class _PolledSocket(AssociationSocket):
    """pynetdicom calls select(), and drops the connection if its descriptor is above 1023."""

    def wait_seconds(self) -> float:
        """Return how long `ready` may wait for data."""
        return 0

    @property
    def ready(self) -> bool:
        if (connection := self.socket) is None or not self._is_connected:
            return False
        poll = select.poll()
        try:
            poll.register(connection, select.POLLIN)
        except ValueError:
            self.event_queue.put(CONNECTION_CLOSED)
            return False
        if isinstance(connection, ssl.SSLSocket) and connection.pending():
            return True
        return bool(poll.poll(1000 * self.wait_seconds()))
