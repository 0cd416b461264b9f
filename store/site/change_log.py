"""The order in which studies have changed, for the feed. Each study has one entry.

Triggers add to an entry's ``marks`` whenever its study may have changed. A check then compares the
study with the entry's digest, and moves the entry to the end if they differ. SQLite has one writer
at a time, so no entry ever appears before a position that has been read.
"""

from dataclasses import dataclass

from store.database import Database

REMOVED = ""
"""The digest of a study that is gone. Its entry keeps only the random reference."""

_ENTRIES = "SELECT id, reference, study_uid, position, digest, marks FROM change_log"


@dataclass(frozen=True)
class ChangeLogEntry:
    """It has no ``position`` until there is something to tell, and no ``uid`` once removed."""

    id: int
    reference: str
    uid: str | None
    position: int | None
    digest: str | None
    marks: int


class ChangeLog:
    def __init__(self, db: Database) -> None:
        self._db = db

    def last_position(self) -> int:
        return int(self._db.value("SELECT coalesce(max(position), 0) FROM change_log"))

    def after(self, position: int, count: int) -> list[ChangeLogEntry]:
        sql = f"{_ENTRIES} WHERE position > ? ORDER BY position LIMIT ?"
        return [ChangeLogEntry(*row) for row in self._db.stream(sql, [position, count])]

    def unchecked(self, withhold_share: float, count: int) -> list[ChangeLogEntry]:
        """Return entries that were marked, or that this share no longer withholds, oldest first.

        Of a backlog it takes the newest studies, so that today's do not wait for it.
        """
        rows = self._db.stream(
            f"""{_ENTRIES} WHERE id IN (
                    SELECT * FROM (SELECT id FROM change_log WHERE marks > checked
                                   ORDER BY id DESC LIMIT :count)
                    UNION SELECT * FROM (SELECT id FROM change_log
                                         WHERE withholding_draw >= :share LIMIT :count))
                ORDER BY id""",
            {"share": withhold_share, "count": count},
        )
        return [ChangeLogEntry(*row) for row in rows]

    def record_check(self, entry: ChangeLogEntry, digest: str | None, draw: float | None) -> None:
        """Store what a snapshot with ``entry`` showed, unless another check has moved it since.

        ``draw`` is that of a withheld result. A later mark stays, and so gets its own check.
        """
        self._db.execute(
            """UPDATE change_log SET checked = :marks, digest = :digest, withholding_draw = :draw,
                   position = iif(digest IS :digest, position,
                                  (SELECT coalesce(max(position), 0) + 1 FROM change_log))
               WHERE id = :id AND reference = :reference AND study_uid IS :uid
               AND position IS :position""",
            vars(entry) | {"digest": digest, "draw": draw},
        )
