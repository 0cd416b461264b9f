"""Every use of uvicorn's undocumented names.

On its own, uvicorn accepts connections without bound, waits for a first request for ever, and wakes
ten times a second. It has no public hooks to change that.
tests/agent/daemon/test_library_internals.py fails when one of the names is gone.
"""

import asyncio
import socket
import ssl
import threading
from contextlib import suppress
from typing import Any

import uvicorn

from enrollment.connection_limits import AcceptedConnection, ConnectionLimiter

CONNECTION_KEY = "densa.connection"
"""A request's AcceptedConnection is under this key of its scope's state."""


def load_tls_context(config: uvicorn.Config) -> ssl.SSLContext | None:
    """Load the configuration now, so that a bad certificate raises OSError in the caller."""
    config.load()
    return config.ssl


class BoundedHttpServer(uvicorn.Server):
    """Serves the connections that a ConnectionLimiter accepts, and opens no port itself."""

    def __init__(self, config: uvicorn.Config, connections: ConnectionLimiter) -> None:
        super().__init__(config)
        self._connections = connections
        self._has_loop = threading.Event()
        self._stopping = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        base: Any = config.http_protocol_class

        class Protocol(base):  # type: ignore[misc]
            def __init__(self, connection: AcceptedConnection, *arguments: Any) -> None:
                super().__init__(*arguments)
                self.has_ended = asyncio.Event()
                self._accepted = connection
                self._overdue_once_used: str | None = None

            def connection_made(self, transport: asyncio.BaseTransport) -> None:
                # Browsers open spare connections. To close an unused one refuses nobody.
                self._overdue_once_used, self._accepted.overdue = self._accepted.overdue, None
                super().connection_made(transport)

            def data_received(self, data: bytes) -> None:
                if self._overdue_once_used:
                    self._accepted.overdue, self._overdue_once_used = self._overdue_once_used, None
                super().data_received(data)

            def connection_lost(self, error: Exception | None) -> None:
                self.has_ended.set()
                super().connection_lost(error)

        self._protocol = Protocol

    def run_until_stopped(self) -> None:
        self.run(sockets=[])

    def take(self, connection: AcceptedConnection) -> None:
        """Serve a connection. Any thread may call this."""
        self._has_loop.wait()
        self._loop.call_soon_threadsafe(self._start, connection)

    def stop(self) -> None:
        """Begin a graceful shutdown. Any thread may call this."""
        self._has_loop.wait()
        with suppress(RuntimeError):  # the loop has ended already
            self._loop.call_soon_threadsafe(self._stopping.set)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        self._loop = asyncio.get_running_loop()
        self._has_loop.set()
        await super().startup(sockets)

    async def main_loop(self) -> None:
        """Sleep instead of ticking. The ticks only update default headers, and we use none."""
        await self._stopping.wait()

    def _start(self, connection: AcceptedConnection) -> None:
        self._tasks.add(task := asyncio.create_task(self._serve_connection(connection)))
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: self._connections.release(connection))

    async def _serve_connection(self, connection: AcceptedConnection) -> None:
        state = {CONNECTION_KEY: connection}
        protocol = self._protocol(connection, self.config, self.server_state, state)
        with suppress(OSError):
            try:
                transport, _ = await self._loop.connect_accepted_socket(
                    lambda: protocol, connection.socket, ssl=self.config.ssl
                )
            except ssl.SSLError as error:
                cause = f"No TLS ({error.reason}). Check that it uses https, and trusts this host."
                self._connections.refusals.add(connection.address, cause)
                return
            try:
                await protocol.has_ended.wait()
            finally:
                transport.abort()
