"""The only table with names, IDs and birth dates, which PACS results and the console need."""

from datetime import datetime

from birads.header import PatientStudyAttributes
from birads.name_search import search_terms
from store.database import Database, timestamp


class IdentityStore:
    def __init__(self, db: Database) -> None:
        self._db = db

    def keep(self, study_uid: str, patient: str, identity: PatientStudyAttributes) -> None:
        given = identity.attributes
        terms = search_terms(given.get("PatientName", ""), given.get("PatientID", ""))
        self._db.execute(
            "INSERT OR REPLACE INTO identities VALUES (?, ?, ?, ?, ?)",
            [study_uid, patient, identity.model_dump_json(), timestamp(), terms],
        )

    def get(self, study_uid: str, patient: str | None) -> PatientStudyAttributes | None:
        body = self._db.value(
            "SELECT body FROM identities WHERE study_uid = ? AND patient = ?", [study_uid, patient]
        )
        return PatientStudyAttributes.model_validate_json(body) if body else None

    def latest(self, patient: str) -> PatientStudyAttributes | None:
        """Return a patient's attributes from her newest study, or else from a merge message.

        Those from a merge are stored with an empty study UID.
        """
        body = self._db.value(
            """SELECT body FROM identities AS kept WHERE patient = ? AND (study_uid = '' OR EXISTS (
                   SELECT 1 FROM images WHERE study_uid = kept.study_uid
                   AND +patient = kept.patient))
               ORDER BY study_uid = '', kept_at DESC""",
            [patient],
        )
        return PatientStudyAttributes.model_validate_json(body) if body else None

    def forget_before(self, moment: datetime) -> None:
        if self._db.execute("DELETE FROM identities WHERE kept_at < ?", [timestamp(moment)]):
            self._db.truncate_wal()  # the WAL holds them too
