"""A site's connection to Flower's Fleet API. No other site module names Flower's internals.

It stands in for a SuperNode, which would download and run whatever app the server names. This
never asks for an app: messages go to the ClientApp that is installed here.
"""

import logging
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import httpx
from flwr.app import Context, Error, Message, RecordDict
from flwr.app.message import remove_content_from_message
from flwr.clientapp import ClientApp
from flwr.common.constant import ErrorCode
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto.fleet_pb2 import ActivateNodeRequest, PullMessagesRequest, PushMessagesRequest
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.node_pb2 import Node
from flwr.supercore.inflatable import inflatable_object, inflatable_protobuf_utils, inflatable_utils
from flwr.supercore.interceptors.http.runtime_version import RuntimeVersionHttpInterceptor
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from enrollment.keys import PrivateKey
from federation.protocol import CONNECTED
from federation.records import MESSAGE_TYPE

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 15
_TIMEOUT_SECONDS = 120
_BUSY_POLL_SECONDS = 0.2
_IDLE_POLL_SECONDS = 2.0
_BUSY_FOR_SECONDS = 300
_MAX_RETRY_SECONDS = 30


class Connection:
    """Connects outward only, and reconnects for as long as ``wanted`` holds."""

    def __init__(self, address: str, trust: ssl.SSLContext, key: PrivateKey) -> None:
        self._public_key = public_key_to_bytes(key.public_key())
        self._fleet = FleetHttpClient(
            f"https://{address}",
            interceptors=[
                RuntimeVersionHttpInterceptor(component_name="SuperNode"),
                NodeAuthHttpInterceptor(key, key.public_key()),
            ],
            verify=trust,
            timeout=_TIMEOUT_SECONDS,
        )
        self._node: Node | None = None

    def serve(
        self, app: ClientApp, wanted: Callable[[], bool], report: Callable[[str], None]
    ) -> None:
        """Answer messages. ``report`` hears CONNECTED, or what is wrong, whenever that changes."""
        ended = threading.Event()
        threading.Thread(target=self._beat, args=[ended], daemon=True).start()
        state, delay, busy_until = None, 1, 0.0
        try:
            while wanted():
                try:
                    if self._answer_one(app):
                        busy_until = time.monotonic() + _BUSY_FOR_SECONDS
                    busy = time.monotonic() < busy_until
                    now, delay = CONNECTED, 1
                    pause = _BUSY_POLL_SECONDS if busy else _IDLE_POLL_SECONDS
                except Exception as error:
                    self._node = None
                    now, pause, delay = _explain(error), delay, min(2 * delay, _MAX_RETRY_SECONDS)
                if now != state:
                    report(state := now)
                time.sleep(pause)
        finally:
            ended.set()
            self._fleet.close()

    def _beat(self, ended: threading.Event) -> None:
        while not ended.wait(HEARTBEAT_SECONDS / 2):
            if node := self._node:
                with suppress(httpx.HTTPError, ValueError, RuntimeError):  # polling reports it
                    self._fleet.SendNodeHeartbeat(
                        SendNodeHeartbeatRequest(node=node, heartbeat_interval=HEARTBEAT_SECONDS)
                    )

    def _answer_one(self, app: ClientApp) -> bool:
        if self._node is None:
            activated = self._fleet.ActivateNode(
                ActivateNodeRequest(
                    public_key=self._public_key, heartbeat_interval=HEARTBEAT_SECONDS
                )
            )
            self._node = Node(node_id=activated.node_id)
        message = self._receive(self._node)
        if message is None:
            return False
        if message.metadata.message_type == MESSAGE_TYPE:
            context = Context(message.metadata.run_id, self._node.node_id, {}, RecordDict(), {})
            reply = app(message, context)
        else:
            log.warning("Declined a message that is not one of Densa's tasks.")
            reply = Message(Error(ErrorCode.LOAD_CLIENT_APP_EXCEPTION), reply_to=message)
        self._send(self._node, reply)
        return True

    def _receive(self, node: Node) -> Message | None:
        pulled = self._fleet.PullMessages(PullMessagesRequest(node=node))
        if not pulled.messages_list:
            return None
        metadata = message_from_proto(pulled.messages_list[0]).metadata
        calls = inflatable_protobuf_utils
        whole = inflatable_utils.pull_and_inflate_object_from_tree(
            pulled.message_object_trees[0],
            calls.make_pull_object_fn_protobuf(self._fleet.PullObject, node, metadata.run_id),
            calls.make_confirm_message_received_fn_protobuf(
                self._fleet.ConfirmMessageReceived, node, metadata.run_id
            ),
            return_type=Message,
            max_time=_TIMEOUT_SECONDS,
        )
        whole.metadata.__dict__["_message_id"] = metadata.message_id
        return whole

    def _send(self, node: Node, reply: Message) -> None:
        with inflatable_object.no_object_id_recompute():
            reply.metadata.__dict__["_message_id"] = reply.object_id
            pushed = self._fleet.PushMessages(
                PushMessagesRequest(
                    node=node,
                    messages_list=[message_to_proto(remove_content_from_message(reply))],
                    message_object_trees=[inflatable_object.get_object_tree(reply)],
                )
            )
            inflatable_utils.push_objects(
                inflatable_object.get_all_nested_objects(reply),
                inflatable_protobuf_utils.make_push_object_fn_protobuf(
                    self._fleet.PushObject, node, reply.metadata.run_id, pushed.session_id
                ),
                object_ids_to_push=set(pushed.objects_to_push),
            )


def _explain(error: Exception) -> str:
    if isinstance(error, httpx.TransportError):
        return (
            f"The coordinator cannot be reached ({type(error).__name__}). "
            "Check that it runs, and the firewall."
        )
    if isinstance(error, httpx.HTTPStatusError):
        return (
            f"The coordinator turned this site away (status {error.response.status_code}). "
            "If that lasts, check this host's clock, and ask whether the site was revoked."
        )
    log.exception("An exchange with the coordinator failed.")
    return f"An exchange with the coordinator failed ({type(error).__name__}). See the log."
