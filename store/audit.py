"""The audit chain: each entry's hash covers the entry before it, so an edit shows."""

import hashlib
import json
from typing import Any

from store.database import Database, timestamp


class Audit:
    """Append-only. Details name a study by its random reference, never by a patient's data."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def record(self, event: str, **details: Any) -> None:
        with self._db.transaction():
            previous = self._db.value("SELECT hash FROM audit ORDER BY id DESC LIMIT 1") or ""
            entry = {"at": timestamp(), "event": event, "details": json.dumps(details)}
            self._db.insert("audit", {**entry, "hash": _link(previous, entry)})

    def entries(self, event: str | None = None) -> list[dict[str, Any]]:
        rows = self._db.rows(
            "SELECT at, event, details FROM audit WHERE event = coalesce(?, event) ORDER BY id",
            [event],
        )
        return [{**row, "details": json.loads(row["details"])} for row in rows]

    def totals(self, event: str) -> dict[str, tuple[int, int]]:
        """Count one event's entries and add up their ``bytes``, for each ``kind``."""
        rows = self._db.rows(
            """SELECT json_extract(details, '$.kind') AS kind, count(*) AS entries,
                      sum(json_extract(details, '$.bytes')) AS bytes
               FROM audit WHERE event = ? GROUP BY kind ORDER BY min(id)""",
            [event],
        )
        return {row["kind"]: (row["entries"], row["bytes"]) for row in rows}

    def first_break(self) -> int | None:
        """The number of the first entry that does not follow from those before it."""
        previous = ""
        for row in self._db.rows("SELECT * FROM audit ORDER BY id"):
            if row["hash"] != _link(previous, row):
                return int(row["id"])
            previous = row["hash"]
        return None


def _link(previous: str, entry: dict[str, Any]) -> str:
    content = json.dumps([previous, entry["at"], entry["event"], entry["details"]])
    return hashlib.sha256(content.encode()).hexdigest()
