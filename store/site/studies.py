"""Studies and their results. A result is never changed, only followed by a new revision."""

from dataclasses import dataclass
from datetime import datetime

from birads.reasons import Reason
from birads.result import Result
from store.database import Database, timestamp

_RESULT_FORMAT = 1


@dataclass(frozen=True)
class Study:
    uid: str
    reference: str
    accession: str | None
    study_date: str | None


class Studies:
    def __init__(self, db: Database) -> None:
        self._db = db

    def get(self, uid: str) -> Study | None:
        row = self._db.row(
            "SELECT uid, reference, accession, study_date FROM studies WHERE uid = ?", [uid]
        )
        return Study(**row) if row else None

    def with_accession(self, accession: str) -> list[str]:
        """The UIDs of the studies with this accession number, stored or still in the spool."""
        rows = self._db.rows(
            """SELECT uid FROM studies WHERE accession = :number UNION
               SELECT study_uid FROM arrivals WHERE accession = :number AND study_uid NOT NULL""",
            {"number": accession},
        )
        return [row["uid"] for row in rows]

    def accessions(self) -> dict[str, str | None]:
        """Every study's accession number, by its UID."""
        return dict(self._db.stream("SELECT uid, accession FROM studies"))

    def was_shown(self, uid: str) -> bool:
        return bool(self._db.value("SELECT shown_at FROM studies WHERE uid = ?", [uid]))

    def mark_shown(self, *uids: str) -> None:
        """Note that a density for these studies has reached a reader, or is about to."""
        unshown = f"uid IN ({', '.join('?' * len(uids))}) AND shown_at IS NULL"
        if self._db.value(f"SELECT 1 FROM studies WHERE {unshown}", uids):
            sql = f"UPDATE studies SET shown_at = ? WHERE {unshown}"
            self._db.execute(sql, [timestamp(), *uids])

    def keep_age(self, uid: str, age: int) -> None:
        self._db.execute(
            "UPDATE studies SET age = ? WHERE uid = ? AND age IS NOT ?", [age, uid, age]
        )

    def count(self) -> int:
        return int(self._db.value("SELECT count(*) FROM studies"))

    def latest_result(self, uid: str) -> Result | None:
        body = self._db.value(
            "SELECT body FROM results WHERE study_uid = ? ORDER BY revision DESC LIMIT 1", [uid]
        )
        return Result.model_validate_json(body) if body else None

    def result(self, uid: str, revision: int) -> Result:
        sql = "SELECT body FROM results WHERE study_uid = ? AND revision = ?"
        return Result.model_validate_json(self._db.value(sql, [uid, revision]))

    def revisions(self, uid: str) -> list[tuple[str, Result]]:
        """All of a study's results, oldest first, each with the time when it was made."""
        rows = self._db.rows("SELECT * FROM results WHERE study_uid = ? ORDER BY revision", [uid])
        return [(row["created_at"], Result.model_validate_json(row["body"])) for row in rows]

    def add_result(self, uid: str, result: Result, patient: str | None = None) -> Result:
        """Store the next revision, unless the latest one says the same of the same patient."""
        with self._db.transaction():
            latest = self.latest_result(uid)
            revision = latest.revision if latest else 0
            earlier = self._db.value(
                "SELECT patient FROM results WHERE study_uid = ? AND revision = ?", [uid, revision]
            )
            same = result.model_copy(update={"revision": revision})
            if latest == same and earlier in (None, patient):
                return same
            result = result.model_copy(update={"revision": revision + 1})
            self._db.insert(
                "results",
                {
                    "study_uid": uid,
                    "revision": result.revision,
                    "status": result.status,
                    "reason": result.reason,
                    "model_id": result.model.id if result.model else None,
                    "format": _RESULT_FORMAT,
                    "body": result.model_dump_json(),
                    "created_at": timestamp(),
                    "patient": patient,
                },
            )
            return result

    def assessed_by(self, model_id: str) -> list[str]:
        """The studies whose latest result is a density from this model."""
        rows = self._db.rows(
            """SELECT study_uid FROM results AS r WHERE model_id = ? AND status = 'assessed'
               AND revision = (SELECT max(revision) FROM results WHERE study_uid = r.study_uid)""",
            [model_id],
        )
        return [row["study_uid"] for row in rows]

    def awaiting_model(self, since: datetime) -> list[str]:
        """The studies that arrived since then and went unassessed for want of a model that runs."""
        rows = self._db.rows(
            """SELECT uid FROM studies WHERE changed_at >= ? AND (
                   SELECT model_id IS NULL AND reason IN (?, ?) FROM results
                   WHERE study_uid = uid ORDER BY revision DESC LIMIT 1
               )""",
            [timestamp(since), Reason.NO_MODEL, Reason.MODEL_FAULT],
        )
        return [row["uid"] for row in rows]
