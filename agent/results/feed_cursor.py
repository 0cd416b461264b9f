"""The feed's cursor: a position in the change log, tied to the audit entry that handed it out.

A database that has gone back in time, by a restore or by a copy of its disk, lacks that entry.
So it refuses the cursor, although it may have given the same positions to other changes since.
"""

import hashlib
import re

from birads.errors import GoneError, InputError
from store.audit import AuditLog

NOW = "now"
_CURSOR = re.compile(r"1-([0-9a-f]{1,15})-([0-9a-f]{1,15})-[0-9a-f]{16}")


def new_cursor(audit: AuditLog, position: int) -> str:
    """Call it in the transaction that has just recorded the read."""
    (entry,) = audit.latest((), 1)
    return _cursor(position, entry["id"], entry["hash"])


def cursor_position(audit: AuditLog, cursor: str) -> int:
    if not (match := _CURSOR.fullmatch(cursor)):
        raise InputError(
            "That is not a cursor.",
            f"Give the last page's cursor unchanged, `{NOW}`, or none to start at the beginning.",
        )
    position, number = (int(each, 16) for each in match.groups())
    entries = audit.latest((), 1, before=number + 1)
    if not any(cursor == _cursor(position, each["id"], each["hash"]) for each in entries):
        raise GoneError(
            "The cursor is not from this site, or the site was restored to an earlier state.",
            "Discard what you have read from the feed, and read it again without a cursor.",
        )
    return position


def _cursor(position: int, number: int, entry_hash: str) -> str:
    check = hashlib.sha256(f"{position} {entry_hash}".encode()).hexdigest()[:16]
    return f"1-{position:x}-{number:x}-{check}"
