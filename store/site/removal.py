"""Take studies and patients out of every table and folder. All of it can be repeated."""

import json
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import datetime

from birads.label import Label, Source, accession_key
from store.database import Database, timestamp
from store.site.pictures import Pictures

_OF_STUDY = ("outbox", "results", "shadow_results", "frozen_cohorts", "identities", "observations")
_AMONG = "IN (SELECT value FROM json_each(?))"


@dataclass
class Holdings:
    """What is stored of a patient. ``jobs`` has the split that each used her in."""

    studies: list[str]
    images: int
    labels: int
    results: int
    jobs: dict[str, str]
    names: list[str] = field(repr=False)


class Removal:
    def __init__(self, db: Database, pictures: Pictures) -> None:
        self._db, self._pictures = db, pictures

    def holdings(self, patients: Collection[str]) -> Holdings:
        """A study whose images have all moved to another is still hers."""
        among = [json.dumps([*patients])]
        rows = self._db.stream(
            f"""SELECT study_uid FROM images WHERE patient {_AMONG} AND study_uid NOT NULL
                UNION SELECT study_uid FROM results WHERE patient {_AMONG} AND NOT EXISTS (
                    SELECT 1 FROM images WHERE study_uid = results.study_uid AND patient NOT NULL)
            """,
            among * 2,
        )
        studies = [uid for (uid,) in rows]
        labels = {number for uid in studies for number in self._labels_of(uid)}
        reports = self._db.rows(f"SELECT id, match_key FROM labels WHERE patient {_AMONG}", among)
        listed = [json.dumps(studies)]
        keys = self._db.stream(f"SELECT match_key FROM studies WHERE uid {_AMONG}", listed)
        names = {*studies, *(key for (key,) in keys), *(row["match_key"] for row in reports)}
        return Holdings(
            studies=studies,
            images=self._db.value(f"SELECT count(*) FROM images WHERE patient {_AMONG}", among),
            labels=len(labels | {row["id"] for row in reports}),
            results=self._db.value(
                f"SELECT count(*) FROM results WHERE study_uid {_AMONG}", listed
            ),
            jobs=self.jobs_of(patients),
            names=sorted(filter(None, names)),
        )

    def jobs_of(self, patients: Collection[str]) -> dict[str, str]:
        sql = f"""SELECT job, split FROM job_patients WHERE patient {_AMONG}
                  ORDER BY split = 'train', split = 'validation'"""
        return dict(self._db.stream(sql, [json.dumps([*patients])]))

    def remains(self, patients: Collection[str]) -> list[str]:
        """Those of them who are still in a table."""
        rows = self._db.stream(
            f"""SELECT pseudonym FROM patients WHERE pseudonym {_AMONG}
                UNION SELECT patient FROM identities WHERE patient {_AMONG}
                UNION SELECT patient FROM labels WHERE patient NOT NULL AND patient {_AMONG}""",
            [json.dumps([*patients])] * 3,
        )
        return [each for (each,) in rows]

    def remove_patients(self, patients: Collection[str]) -> list[str]:
        """Return the studies that stay, since they hold images of someone else too."""
        among = [json.dumps([*patients])]
        with self._db.transaction():
            studies = self.holdings(patients).studies
            shared = [uid for uid in studies if not self._remove(uid, among)]
            for table in ("labels", "identities", "retired_images", "job_patients"):
                self._db.execute(f"DELETE FROM {table} WHERE patient {_AMONG}", among)
            for table in ("results", "outbox"):  # of studies that were corrected to someone else
                self._db.execute(f"UPDATE {table} SET patient = NULL WHERE patient {_AMONG}", among)
            self._db.execute(f"DELETE FROM patients WHERE pseudonym {_AMONG}", among)
        return shared

    def remove_labels(self, admits: Callable[[Label], bool]) -> int:
        """Those that came without their images, and that are not admitted."""
        rows = self._db.stream("SELECT id, accession, study_uid FROM labels")
        numbers = [at for at, *names in rows if not admits(Label(None, Source.EXPORT, *names))]
        return self._db.execute(f"DELETE FROM labels WHERE id {_AMONG}", [json.dumps(numbers)])

    def expire(self, before: datetime, count: int) -> tuple[int, int]:
        """Remove so many studies that came before then, and as many labels that have none.

        A patient's pseudonym stays, with her split and her jobs, so that she is never tested on
        by a model that has learnt from her.
        """
        limits = [timestamp(before), count]
        with self._db.transaction():
            rows = self._db.rows("SELECT uid FROM studies WHERE changed_at < ? LIMIT ?", limits)
            for row in rows:
                self._remove(row["uid"], None)
            labels = self._db.execute(
                """DELETE FROM labels WHERE id IN (
                       SELECT id FROM labels WHERE recorded_at < ?
                       AND NOT EXISTS (SELECT 1 FROM studies WHERE match_key = labels.match_key)
                       AND NOT EXISTS (SELECT 1 FROM studies WHERE uid = study_uid) LIMIT 100 * ?)
                """,
                limits,
            )
            self._db.execute(
                "DELETE FROM images WHERE study_uid IS NULL AND received_at < ?", limits[:1]
            )
        return len(rows), labels

    def _remove(self, uid: str, among: list[str] | None) -> bool:
        """Return whether the study is gone. The files go first, so that a crash orphans none."""
        mine = f"AND (patient IS NULL OR patient {_AMONG})" if among else ""
        values = [uid, *(among or [])]
        for row in self._db.rows(f"SELECT picture FROM images WHERE study_uid = ? {mine}", values):
            if row["picture"]:
                self._pictures.delete(row["picture"])
        labels = json.dumps(self._labels_of(uid))
        self._db.execute(f"DELETE FROM labels WHERE id {_AMONG}", [labels])
        self._db.execute(f"DELETE FROM images WHERE study_uid = ? {mine}", values)
        for table in _OF_STUDY:
            self._db.execute(f"DELETE FROM {table} WHERE study_uid = ?", [uid])
        if self._db.value("SELECT 1 FROM images WHERE study_uid = ?", [uid]):
            return False
        self._db.execute("DELETE FROM queue WHERE key = ? AND kind != 'ingest'", [uid])
        self._db.execute(
            "DELETE FROM backfill_studies WHERE backfill IN (SELECT id FROM backfills) AND uid = ?",
            [uid],
        )
        if among:
            self._db.execute(
                """DELETE FROM backfill_queries WHERE json_extract(query, '$.accession')
                   = (SELECT accession FROM studies WHERE uid = ?)""",
                [uid],
            )
        self._db.execute("DELETE FROM studies WHERE uid = ?", [uid])
        return True

    def _labels_of(self, uid: str) -> list[int]:
        """Not those that may be of another study with the same accession number."""
        accession = self._db.value("SELECT accession FROM studies WHERE uid = ?", [uid])
        rows = self._db.stream(
            """SELECT id FROM labels WHERE study_uid = :uid
               UNION SELECT id FROM labels WHERE match_key = :key
               AND NOT EXISTS (SELECT 1 FROM studies WHERE uid = study_uid)
               AND NOT EXISTS (SELECT 1 FROM studies WHERE match_key = :key AND uid != :uid
                               AND (accession = labels.accession OR loose))""",
            {"uid": uid, "key": accession and accession_key(accession)},
        )
        return [number for (number,) in rows]
