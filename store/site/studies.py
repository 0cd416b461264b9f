"""Studies and their results. A result is never changed, only followed by a new revision."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np

from birads.dates import parse_date
from birads.density import Density
from birads.density_score import density_score
from birads.errors import newer_format_error
from birads.few_views import USUAL_VIEWS
from birads.reasons import Reason
from birads.result import Result, count_views
from store.database import Database, Row, timestamp
from store.site.row_counts import row_counts

_RESULT_FORMAT = 2
_RESULTS = "SELECT results.*, study_date FROM results JOIN studies ON uid = study_uid WHERE uid = ?"


@dataclass(frozen=True)
class StudyRecord:
    uid: str
    reference: str
    accession: str | None
    study_date: str | None


class StudyStore:
    def __init__(self, db: Database) -> None:
        self._db = db

    def get(self, uid: str) -> StudyRecord | None:
        row = self._db.row(
            "SELECT uid, reference, accession, study_date FROM studies WHERE uid = ?", [uid]
        )
        return StudyRecord(**row) if row else None

    def with_accession(self, accession: str) -> list[str]:
        """Return the UIDs of the stored or spooled studies with this number, newest first.

        One whose images have all moved to other studies goes last.
        """
        rows = self._db.rows(
            """SELECT study_uid FROM (
                   SELECT study_uid FROM accessions WHERE accession = :number UNION
                   SELECT study_uid FROM arrivals WHERE accession = :number AND study_uid NOT NULL
               ) AS found LEFT JOIN studies ON uid = study_uid
               ORDER BY uid IS NULL DESC,
                        EXISTS (SELECT 1 FROM images WHERE study_uid = found.study_uid) DESC,
                        replace(replace(coalesce(study_date, day), '.', ''), '-', '') DESC,
                        studies.rowid DESC""",
            {"number": accession},
        )
        return [row["study_uid"] for row in rows]

    def accessions(self) -> dict[str, str | None]:
        """Return the accession number that lists show for each study, by its UID."""
        return dict(self._db.stream("SELECT uid, accession FROM studies"))

    def all_accessions(self) -> list[tuple[str, str]]:
        """Return each study's UID with each of its accession numbers."""
        return list(self._db.stream("SELECT study_uid, accession FROM accessions"))

    def was_shown(self, uid: str) -> bool:
        return bool(self.shown_at(uid))

    def shown_at(self, uid: str) -> str | None:
        moment: str | None = self._db.value("SELECT shown_at FROM studies WHERE uid = ?", [uid])
        return moment

    def mark_shown(self, *uids: str) -> None:
        """Record that a density for these studies has reached a reader, or is about to."""
        unshown = f"uid IN ({', '.join('?' * len(uids))}) AND shown_at IS NULL"
        if self._db.value(f"SELECT 1 FROM studies WHERE {unshown}", uids):
            sql = f"UPDATE studies SET shown_at = ? WHERE {unshown}"
            self._db.execute(sql, [timestamp(), *uids])

    def keep_age(self, uid: str, age: int) -> None:
        self._db.execute(
            "UPDATE studies SET age = ? WHERE uid = ? AND age IS NOT ?", [age, uid, age]
        )

    def count(self) -> int:
        return row_counts(self._db, "studies").total()

    def latest_result(self, uid: str) -> Result | None:
        row = self._db.row(f"{_RESULTS} ORDER BY revision DESC LIMIT 1", [uid])
        return parse_result(row) if row else None

    def result(self, uid: str, revision: int) -> Result:
        (row,) = self._db.rows(f"{_RESULTS} AND revision = ?", [uid, revision])
        return parse_result(row)

    def revisions(self, uid: str) -> list[tuple[str, Result]]:
        """Return all of a study's results, oldest first, each with its time of creation."""
        rows = self._db.rows(f"{_RESULTS} ORDER BY revision", [uid])
        return [(row["created_at"], parse_result(row)) for row in rows]

    def patient_of_result(self, uid: str, revision: int) -> str | None:
        sql = "SELECT patient FROM results WHERE study_uid = ? AND revision = ?"
        patient: str | None = self._db.value(sql, [uid, revision])
        return patient

    def add_result(self, uid: str, result: Result, patient: str | None = None) -> Result:
        """Store the next revision, unless the latest one is identical and of the same patient."""
        with self._db.transaction():
            latest = self.latest_result(uid)
            revision = latest.revision if latest else 0
            earlier_patient, study = self.patient_of_result(uid, revision), self.get(uid)
            day = parse_date(study.study_date) if study else None
            as_latest = result.model_copy(update={"revision": revision, "study_date": day})
            if latest == as_latest and earlier_patient in (None, patient):
                return as_latest
            result = as_latest.model_copy(update={"revision": revision + 1})
            self._db.insert(
                "results",
                {
                    "study_uid": uid,
                    "revision": result.revision,
                    "status": result.status,
                    "reason": result.reason,
                    "model_id": result.model.id if result.model else None,
                    "format": _RESULT_FORMAT,
                    "body": result.model_dump_json(exclude={"study_date"}),
                    "created_at": timestamp(),
                    "patient": patient,
                },
            )
            return result

    def assessed_by(self, model_id: str) -> list[str]:
        """Return the studies whose latest result is a density from this model."""
        rows = self._db.rows(
            """SELECT study_uid FROM results AS r WHERE model_id = ? AND status = 'assessed'
               AND revision = (SELECT max(revision) FROM results WHERE study_uid = r.study_uid)""",
            [model_id],
        )
        return [row["study_uid"] for row in rows]

    def awaiting_model(self, since: datetime) -> list[str]:
        """Return the studies that arrived since then, and had no working model to assess them."""
        rows = self._db.rows(
            """SELECT uid FROM studies WHERE changed_at >= ? AND (
                   SELECT model_id IS NULL AND reason IN (?, ?) FROM results
                   WHERE study_uid = uid ORDER BY revision DESC LIMIT 1
               )""",
            [timestamp(since), Reason.NO_MODEL, Reason.MODEL_FAULT],
        )
        return [row["uid"] for row in rows]


def parse_result(row: Row) -> Result:
    """Parse a result. Its date comes from the study's row, and is not stored twice."""
    if row["format"] > _RESULT_FORMAT:
        raise newer_format_error("This result")
    result = Result.model_validate_json(row["body"])
    if result.density and row["format"] == 1:
        result = _with_scores(result)
    return result.model_copy(update={"study_date": parse_date(row["study_date"])})


def _with_scores(result: Result) -> Result:
    """Derive what format 1 lacks. It does not say which dense threshold the model had."""
    breasts = {}
    for side, breast in result.breasts.items():
        distribution = np.array([breast.probabilities[each] for each in Density])
        score = density_score(distribution, breast.density)
        breasts[side] = breast.model_copy(update={"score": score})
    changes = {
        "breasts": breasts,
        "score": max((each.score or 0.0 for each in breasts.values()), default=None),
        "few_views": count_views(result.images) < USUAL_VIEWS,
    }
    return result.model_copy(update=changes)
