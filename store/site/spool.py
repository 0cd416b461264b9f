"""Objects that were acknowledged and still wait to be rendered."""

import secrets
from pathlib import Path

from store import files
from store.database import Database
from store.queue import Queue

INGEST = "ingest"


class Spool:
    """A folder of received objects, byte for byte, each with a job to take it in."""

    def __init__(self, db: Database, queue: Queue, folder: Path) -> None:
        self._db = db
        self._queue = queue
        self.folder = folder
        folder.mkdir(mode=0o700, exist_ok=True)

    def accept(self, file: Path, study_uid: str | None, accession: str | None) -> None:
        """Take over a file on the same file system. On return it survives a power cut."""
        name = secrets.token_hex(16)
        files.move(file, self.folder / name)
        try:
            self._register(name, study_uid, accession)
        except BaseException:
            (self.folder / name).unlink()
            raise

    def remove(self, name: str) -> None:
        """Drop an object whose content is in the store."""
        (self.folder / name).unlink(missing_ok=True)
        self._db.execute("DELETE FROM arrivals WHERE name = ?", [name])

    def recover(self) -> None:
        """Queue any file that a crash left without its job."""
        for path in self.folder.iterdir():
            if not self._queue.holds(INGEST, path.name):
                self._register(path.name, None, None)

    def count(self) -> int:
        return int(self._db.value("SELECT count(*) FROM arrivals"))

    def waiting(self, study_uid: str) -> list[str | None]:
        """The accession number of each object of this study that waits."""
        rows = self._db.rows("SELECT accession FROM arrivals WHERE study_uid = ?", [study_uid])
        return [row["accession"] for row in rows]

    def _register(self, name: str, study_uid: str | None, accession: str | None) -> None:
        with self._db.transaction():
            self._db.execute(
                "INSERT OR IGNORE INTO arrivals VALUES (?, ?, ?)", [name, study_uid, accession]
            )
            self._queue.put(INGEST, name)
