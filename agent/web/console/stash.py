"""Keep in memory what a page's address refers to and must not contain."""

import secrets
import threading
import time
from datetime import timedelta
from typing import Generic, TypeVar

MAX_ENTRIES = 10_000

_Value = TypeVar("_Value")


class Stash(Generic[_Value]):
    """A value is found by its owner and a random key. When it is full, the oldest one goes."""

    def __init__(self, lifetime: timedelta) -> None:
        self._seconds = lifetime.total_seconds()
        self._entries: dict[tuple[str, str], tuple[float, _Value]] = {}
        self._lock = threading.Lock()

    def put(self, owner: str, value: _Value) -> str:
        key = secrets.token_hex(12)
        with self._lock:
            self._forget_old(keep=MAX_ENTRIES - 1)
            self._entries[owner, key] = (time.monotonic() + self._seconds, value)
        return key

    def get(self, owner: str, key: str) -> _Value | None:
        with self._lock:
            self._forget_old(keep=MAX_ENTRIES)
            entry = self._entries.get((owner, key))
        return entry[1] if entry else None

    def _forget_old(self, keep: int) -> None:
        for name, (expires_at, _) in list(self._entries.items()):
            if len(self._entries) <= keep and expires_at > time.monotonic():
                break
            del self._entries[name]
