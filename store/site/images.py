"""The index of images, with their studies and patients."""

import hashlib
import secrets
from collections.abc import Callable
from dataclasses import dataclass

from birads.header import Header, Patient
from birads.reading import Reading
from birads.reasons import Reason
from birads.split import identity, pseudonym, split_of
from store.database import Database, Row, timestamp
from store.site.pictures import DamagedPictureError, Pictures


@dataclass(frozen=True)
class PatientKeys:
    pseudonym: bytes
    split: bytes


class Images:
    """One row for each SOP instance. A resend changes nothing; other content replaces the old."""

    def __init__(self, db: Database, pictures: Pictures, keys: PatientKeys) -> None:
        self._db = db
        self._pictures = pictures
        self._keys = keys

    def add(self, reading: Reading, on_change: Callable[[str], None]) -> bool:
        """Store a reading, and return whether it was news.

        ``on_change`` runs inside the transaction, with the UID of each study that changed.
        """
        header = reading.header
        if header is None:
            self._db.insert("images", {"reason": reading.reason, "received_at": timestamp()})
            return True
        content_hash = self._content_hash(reading, header)
        if self._holds(header, content_hash):
            return False
        usable = reading.picture if reading.reason is None else None
        picture = None if usable is None else self._pictures.save(usable)
        try:
            with self._db.transaction():
                replaced = self._find(header)
                self._db.execute("DELETE FROM images WHERE sop_uid = ?", [header.sop_instance_uid])
                self._insert(reading, header, content_hash, picture)
                on_change(header.study_instance_uid)
                if replaced and replaced["study_uid"] != header.study_instance_uid:
                    on_change(replaced["study_uid"])
        except BaseException:
            if picture:
                self._pictures.delete(picture)
            raise
        if replaced and replaced["picture"]:
            self._pictures.delete(replaced["picture"])
        return True

    def readings(self, study_uid: str) -> list[Reading]:
        """A study's images as they were read, with a pseudonym as each patient's ID."""
        rows = self._db.rows("SELECT * FROM images WHERE study_uid = ?", [study_uid])
        return [self._reading(row) for row in rows]

    def views(self, study_uid: str) -> set[tuple[str, str]]:
        """The laterality and view of a study's usable images."""
        rows = self._db.rows(
            """SELECT json_extract(header, '$.acquisition.laterality') AS side,
                      json_extract(header, '$.acquisition.view') AS view
               FROM images WHERE study_uid = ? AND reason IS NULL""",
            [study_uid],
        )
        return {(row["side"], row["view"]) for row in rows}

    def count_by_reason(self) -> dict[str | None, int]:
        """Usable images are counted under None."""
        rows = self._db.rows("SELECT reason, count(*) AS n FROM images GROUP BY reason")
        return {row["reason"]: row["n"] for row in rows}

    def _find(self, header: Header) -> Row | None:
        return self._db.row("SELECT * FROM images WHERE sop_uid = ?", [header.sop_instance_uid])

    def _holds(self, header: Header, content_hash: str) -> bool:
        known = self._find(header)
        if known is None or known["content_hash"] != content_hash:
            return False
        return known["picture"] is None or self._pictures.is_intact(known["picture"])

    def _content_hash(self, reading: Reading, header: Header) -> str:
        """Keyed, since the header names the patient. Lossless recompression does not change it."""
        digest = hashlib.sha256(f"{header.model_dump_json()}{reading.reason}".encode())
        if reading.picture is not None:
            digest.update(reading.picture.tobytes())
        return pseudonym(self._keys.pseudonym, digest.digest())

    def _insert(
        self, reading: Reading, header: Header, content_hash: str, picture: str | None
    ) -> None:
        who, now = identity(header), timestamp()
        patient = pseudonym(self._keys.pseudonym, who)
        self._db.execute(
            "INSERT OR IGNORE INTO patients VALUES (?, ?)",
            [patient, split_of(self._keys.split, who)],
        )
        self._db.execute(
            """INSERT INTO studies VALUES (?, ?, ?, ?, ?) ON CONFLICT (uid) DO UPDATE SET
               accession = coalesce(excluded.accession, accession),
               study_date = coalesce(excluded.study_date, study_date),
               changed_at = excluded.changed_at""",
            [
                header.study_instance_uid,
                secrets.token_hex(8),
                header.accession_number,
                header.study_date,
                now,
            ],
        )
        self._db.insert(
            "images",
            {
                "sop_uid": header.sop_instance_uid,
                "study_uid": header.study_instance_uid,
                "patient": patient,
                "content_hash": content_hash,
                "header": header.model_dump_json(exclude={"patient"}),
                "reason": reading.reason,
                "picture": picture,
                "voi": reading.voi,
                "render_version": reading.render_version,
                "received_at": now,
            },
        )

    def _reading(self, row: Row) -> Reading:
        header = Header.model_validate_json(row["header"])
        header = header.model_copy(update={"patient": Patient(id=row["patient"])})
        if row["reason"]:
            return Reading(header, reason=Reason(row["reason"]))
        try:
            picture = self._pictures.load(row["picture"])
        except DamagedPictureError:
            return Reading(header, reason=Reason.UNREADABLE)
        return Reading(header, picture, None, row["voi"], row["render_version"])
