"""The audit log, a hash chain: each entry's hash covers the one before, so edits are detected."""

import hashlib
import json
import logging
import sqlite3
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from store.database import Database, timestamp
from store.revocations import (
    MERGED_EVENT,
    REVOCATIONS,
    Revocation,
    RevocationEvent,
    write_revocations,
)

log = logging.getLogger(__name__)

_BUSY_TIMEOUT_SECONDS = 0.5
_MAX_BUFFERED = 100_000
_REVOCATION_EVENTS = frozenset(RevocationEvent)


class EntrySpan(NamedTuple):
    """A group of entries. ``bytes`` is the sum of that detail."""

    entries: int
    bytes: int
    first_at: str
    last_at: str
    last_id: int


class AuditLog:
    """Append-only. Details name a study by its random reference, never by a patient's data."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def record(self, event: str, **details: Any) -> None:
        """A revocation reaches its ledger before it is committed, so no crash can lose it."""
        with self._db.transaction():
            entry = {"at": timestamp(), "event": event, "details": json.dumps(details)}
            head = _chain_hash(self.head(), entry)
            self._db.insert("audit", {**entry, "hash": head})
            self._db.execute("UPDATE audit_head SET hash = ?", [head])
            if event in _REVOCATION_EVENTS:
                self.export_revocations()

    def revocations(self) -> list[Revocation]:
        found = []
        for entry in self.search([*RevocationEvent, MERGED_EVENT]):
            with suppress(ValueError, KeyError, TypeError):  # the log was edited
                own = {key: entry[key] for key in ("at", "event", "details")} | {
                    "id": entry["hash"]
                }
                is_merged = entry["event"] == MERGED_EVENT
                found.append(
                    Revocation.model_validate(entry["details"]["of"] if is_merged else own)
                )
        return found

    def merge_revocations(self, revocations: Sequence[Revocation]) -> None:
        """Keep another history's revocations under their own IDs, for the next restore."""
        for revocation in revocations:
            self.record(MERGED_EVENT, of=revocation.model_dump(mode="json"))
        self.export_revocations()

    def export_revocations(self) -> None:
        """Write the ledger anew. That drops any entry whose transaction was rolled back."""
        with self._db.transaction():  # whose lock also orders the ledger's writers
            write_revocations(self._db.folder / REVOCATIONS, self.revocations())

    def head(self) -> str:
        """Return the newest entry's hash. It is stored separately, so truncation is detected."""
        return str(self._db.value("SELECT hash FROM audit_head") or "")

    def holds(self, head: str) -> bool:
        """Whether the chain has an entry with this hash."""
        return bool(self._db.value("SELECT 1 FROM audit WHERE hash = ?", [head]))

    def search(self, events: Sequence[str] = (), since: str = "") -> Iterator[dict[str, Any]]:
        """Yield entries, oldest first. Without ``events``, those of every kind are included."""
        rows = self._db.stream(
            "SELECT id, at, event, details, hash FROM audit "
            f"WHERE at >= ? AND {_event_filter(events)} "
            "ORDER BY id",
            [since, *events],
        )
        return map(_entry, rows)

    def latest(
        self, events: Sequence[str], count: int, before: int = 2**62, **equal: object
    ) -> list[dict[str, Any]]:
        """Return up to ``count`` entries below the id ``before``, newest first. See `groups`."""
        rows = self._db.stream(
            "SELECT id, at, event, details, hash FROM audit "
            f"WHERE id < ? AND {_event_filter(events)}{_detail_filters(equal)} "
            "ORDER BY id DESC LIMIT ?",
            [before, *events, *equal.values(), count],
        )
        return list(map(_entry, rows))

    def count(self, event: str) -> int:
        return int(self._db.value("SELECT count(*) FROM audit WHERE event = ?", [event]))

    def counts(self) -> dict[str, int]:
        return dict(self._db.stream("SELECT event, count(*) FROM audit GROUP BY event"))

    def entries(self, event: str | None = None) -> list[dict[str, Any]]:
        return list(self.search([event] if event else []))

    def totals(self, event: str) -> dict[str, tuple[int, int]]:
        """Count one event's entries and add up their ``bytes``, for each ``kind``."""
        rows = self._db.rows(
            """SELECT json_extract(details, '$.kind') AS kind, count(*) AS entries,
                      sum(json_extract(details, '$.bytes')) AS bytes
               FROM audit WHERE event = ? GROUP BY kind ORDER BY min(id)""",
            [event],
        )
        return {row["kind"]: (row["entries"], row["bytes"]) for row in rows}

    def kinds(self, event: str, *, job: str, split: str) -> set[str]:
        """Return each ``kind`` that one event has had for a job and a split."""
        sql = """SELECT DISTINCT json_extract(details, '$.kind') FROM audit
                 WHERE event = ? AND json_extract(details, '$.job') = ?
                 AND json_extract(details, '$.split') = ?"""
        return {kind for (kind,) in self._db.stream(sql, [event, job, split])}

    def groups(
        self, event: str, by: Sequence[str], after: int = 0, **equal: object
    ) -> dict[tuple[Any, ...], tuple[int, int]]:
        """Group one event's entries by the details named in ``by``.

        Only entries with an id above ``after`` and the details in ``equal`` are included. Each
        group has its count and its last id. The names of the details must never come from user
        input.
        """
        spans = self.spans(event, by, after, **equal)
        return {group: (span.entries, span.last_id) for group, span in spans.items()}

    def spans(
        self, event: str, by: Sequence[str], after: int = 0, **equal: object
    ) -> dict[tuple[Any, ...], EntrySpan]:
        """Like `groups`, with each group's size and times, in the order of their first entries."""
        keys = ", ".join(f"json_extract(details, '$.{key}')" for key in by)
        rows = self._db.stream(
            f"""SELECT count(*), coalesce(sum(json_extract(details, '$.bytes')), 0), min(at),
                       max(at), max(id), {keys}
                FROM audit WHERE event = ? AND id > ? AND json_valid(details)
                {_detail_filters(equal)}
                GROUP BY {keys} ORDER BY min(id)""",
            [event, after, *equal.values()],
        )
        width = len(EntrySpan._fields)
        return {tuple(row[width:]): EntrySpan(*row[:width]) for row in rows}

    def first_broken_entry(self) -> int | None:
        """Verify the chain, and return the id of the first entry that fails, or None."""
        previous, number = "", 0
        with self._db.snapshot():
            head = self.head()
            rows = self._db.stream("SELECT id, at, event, details, hash FROM audit ORDER BY id")
            for number, at, event, details, stored_hash in rows:
                previous = _chain_hash(previous, {"at": at, "event": event, "details": details})
                if stored_hash != previous:
                    return int(number)
        return None if previous == head else number + 1


def _event_filter(events: Sequence[str]) -> str:
    return f"event IN ({', '.join('?' * len(events))})" if events else "true"


def _detail_filters(names: Collection[str]) -> str:
    filters = "".join(f" AND json_extract(details, '$.{name}') IS ?" for name in names)
    return filters and f" AND json_valid(details){filters}"


def _entry(row: tuple[Any, ...]) -> dict[str, Any]:
    number, at, event, details, entry_hash = row
    with suppress(ValueError):  # an edited entry can still be listed
        details = json.loads(details)
    return {"id": number, "at": at, "event": event, "details": details, "hash": entry_hash}


def _chain_hash(previous: str, entry: dict[str, Any]) -> str:
    content = json.dumps([previous, entry["at"], entry["event"], entry["details"]])
    return hashlib.sha256(content.encode()).hexdigest()


class BufferedAuditLog:
    """Buffers entries in memory, with their times, while the database is locked or full."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._buffer: deque[tuple[str, dict[str, Any]]] = deque(maxlen=_MAX_BUFFERED)

    def record(self, event: str, **details: Any) -> None:
        try:
            with self._db.busy_timeout(_BUSY_TIMEOUT_SECONDS):
                AuditLog(self._db).record(event, **details)
        except sqlite3.OperationalError as error:
            if not self._buffer:
                log.warning(
                    "Audit entries wait in memory, since they cannot be stored (%s).", error
                )
            self._buffer.append((event, details | {"happened_at": timestamp()}))

    def flush(self) -> None:
        """Write the buffered entries. Only one thread may call this."""
        while self._buffer:
            event, details = self._buffer[0]
            AuditLog(self._db).record(event, **details)
            self._buffer.popleft()
