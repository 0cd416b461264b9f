"""Serve an ASGI app from a background thread."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from birads.errors import DensaError

# Longer than clients keep a connection, or one could be closed just as they reuse it.
_KEEP_ALIVE_SECONDS = 75
_MAX_CONNECTIONS = 512
_FINISH_SECONDS = 3


@contextmanager
def serving(
    app: ASGIApp, host: str, port: int, tls: tuple[Path, Path] | None, setting: str
) -> Iterator[None]:
    """The port is open on entry. ``setting`` names where to change it, for the error."""
    certificate, key = tls or (None, None)
    config = uvicorn.Config(
        app,
        ssl_certfile=certificate,
        ssl_keyfile=key,
        ssl_keyfile_password="none",  # or OpenSSL would ask the terminal for one
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        limit_concurrency=_MAX_CONNECTIONS,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_FINISH_SECONDS,
    )
    try:
        config.load()
    except OSError as error:
        raise DensaError(
            f"The TLS certificate {certificate} or its key cannot be loaded ({error.strerror}).",
            "Name PEM files that belong together, with a key that has no passphrase.",
        ) from None
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise DensaError(
            f"Cannot listen for HTTP on {host}:{port} ({error.strerror}).",
            f"Stop what uses that port, or change {setting}.",
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(2 * _FINISH_SECONDS)
