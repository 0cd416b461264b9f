"""Limits on requests: the size of a body, how long it may pause, and how many run at once."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import anyio
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agent.web.problems import BodyTimeoutError, BusyError
from birads.errors import LimitError

DEFAULT_BYTES = 64 << 10
STALL_SECONDS = 30


class BodyLimit:
    """Middleware that limits a body. ``uploads`` has a larger limit, in MB, for some paths.

    The routes whose paths begin with one of ``streams`` limit the size themselves.
    """

    def __init__(
        self, app: ASGIApp, uploads: Mapping[str, int], streams: tuple[str, ...] = ()
    ) -> None:
        self._app = app
        self._streams = streams
        self._uploads = uploads

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        megabytes = self._uploads.get(scope["path"])
        limit = megabytes << 20 if megabytes else DEFAULT_BYTES
        received = 0

        def check(size: int) -> None:
            if scope["path"].startswith(self._streams):
                return
            if size > limit and megabytes:
                raise LimitError(
                    f"The upload is larger than {megabytes} MB.",
                    "Send one study's 2D views only, or raise http.max_upload_mb.",
                )
            if size > limit:
                raise LimitError(f"The body is larger than {limit >> 10} kB.", "Send less.")

        async def receive_within_limits() -> Message:
            nonlocal received
            check(int(Headers(scope=scope).get("content-length", 0)))
            try:
                with anyio.fail_after(STALL_SECONDS):
                    message = await receive()
            except TimeoutError:
                raise BodyTimeoutError(
                    f"The body has stopped arriving for {STALL_SECONDS} s.", "Send it again."
                ) from None
            received += len(message.get("body", b""))
            check(received)
            return message

        await self._app(scope, receive_within_limits, send)


class ConcurrencyLimit:
    """Refuse requests beyond a limit. It has no lock, so use it only on the event loop."""

    def __init__(self, limit: int, what: str) -> None:
        self.taken = 0
        self._limit = limit
        self._what = what

    @contextmanager
    def slot(self) -> Iterator[None]:
        if self.taken >= self._limit:
            raise BusyError(
                f"{self._limit} {self._what} are in progress, which is the limit.",
                "Send the request again after the seconds in Retry-After.",
            )
        self.taken += 1
        try:
            yield
        finally:
            self.taken -= 1
