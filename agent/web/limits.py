"""A limit on every request's body, whether or not it states its length."""

from collections.abc import Mapping

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from birads.errors import LimitError

DEFAULT_BYTES = 64 << 10


class BodyLimit:
    """``uploads`` gives the limit in MB for the paths that take more than a little JSON."""

    def __init__(self, app: ASGIApp, uploads: Mapping[str, int]) -> None:
        self._app = app
        self._uploads = uploads

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        megabytes = self._uploads.get(scope["path"])
        limit, received = megabytes << 20 if megabytes else DEFAULT_BYTES, 0

        def check(size: int) -> None:
            if size > limit and megabytes:
                raise LimitError(
                    f"The upload is larger than {megabytes} MB.",
                    "Send one study's 2D views only, or raise http.max_upload_mb.",
                )
            if size > limit:
                raise LimitError(f"The body is larger than {limit >> 10} kB.", "Send less.")

        async def limited() -> Message:
            nonlocal received
            check(int(Headers(scope=scope).get("content-length", 0)))
            message = await receive()
            received += len(message.get("body", b""))
            check(received)
            return message

        await self._app(scope, limited, send)
