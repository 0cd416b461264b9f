"""Remove studies and patients from every table and folder. Every step is idempotent."""

import json
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from birads.label import Label, LabelSource
from birads.reasons import Reason
from birads.result import Result
from store.database import Database, Row, timestamp
from store.site.accessions import AccessionStore
from store.site.citations import Citations
from store.site.listed_priors import ListedPriorStore
from store.site.outbox import MAY_HAVE_ARRIVED
from store.site.pictures import PictureStore

_DERIVED_TABLES = ("shadow_results", "frozen_cohorts", "observations")
_WITHOUT_PATIENT = "study_uid = ? AND +patient IS NULL"
_IN_LIST = "IN (SELECT value FROM json_each(?))"
# One index search for each kind, however long the queue is.
_QUEUED_KINDS = """
    WITH RECURSIVE kinds (name) AS (
        SELECT min(kind) FROM queue
        UNION SELECT (SELECT min(kind) FROM queue WHERE kind > name) FROM kinds)
    SELECT name FROM kinds
"""


@dataclass
class StoredPatientData:
    """What is stored of a patient. ``jobs`` has the split that each used her in."""

    studies: list[str]
    images: int
    labels: int
    results: int
    jobs: dict[str, str]
    names: list[str] = field(repr=False)


class DataEraser:
    def __init__(self, db: Database, pictures: PictureStore) -> None:
        self._db, self._pictures = db, pictures

    def stored_data(self, patients: Collection[str]) -> StoredPatientData:
        """Summarise a patient's data. A study whose images have all moved is still hers."""
        patients_json = [json.dumps([*patients])]
        rows = self._db.stream(
            f"""SELECT study_uid FROM images WHERE patient {_IN_LIST} AND study_uid NOT NULL
                UNION SELECT study_uid FROM results WHERE patient {_IN_LIST} AND NOT EXISTS (
                    SELECT 1 FROM images WHERE study_uid = results.study_uid AND patient NOT NULL)
            """,
            patients_json * 2,
        )
        studies = [uid for (uid,) in rows]
        labels = {number for uid in studies for number in self._labels_of(uid)}
        reports = self._db.rows(
            f"SELECT id, match_key FROM labels WHERE patient {_IN_LIST}", patients_json
        )
        studies_json = [json.dumps(studies)]
        keys = self._db.stream(
            f"SELECT match_key FROM accessions WHERE study_uid {_IN_LIST}", studies_json
        )
        names = {*studies, *(key for (key,) in keys), *(row["match_key"] for row in reports)}
        return StoredPatientData(
            studies=studies,
            images=self._db.value(
                f"SELECT count(*) FROM images WHERE patient {_IN_LIST}", patients_json
            ),
            labels=len(labels | {row["id"] for row in reports}),
            results=self._db.value(
                f"SELECT count(*) FROM results WHERE study_uid {_IN_LIST}", studies_json
            ),
            jobs=self.jobs_of(patients),
            names=sorted(filter(None, names)),
        )

    def jobs_of(self, patients: Collection[str]) -> dict[str, str]:
        sql = f"""SELECT job, split FROM job_patients WHERE patient {_IN_LIST}
                  ORDER BY split = 'train', split = 'validation'"""
        return dict(self._db.stream(sql, [json.dumps([*patients])]))

    def remains(self, patients: Collection[str]) -> list[str]:
        """Return those of the patients who are still in a table."""
        rows = self._db.stream(
            f"""SELECT pseudonym FROM patients WHERE pseudonym {_IN_LIST}
                UNION SELECT patient FROM identities WHERE patient {_IN_LIST}
                UNION SELECT patient FROM labels WHERE patient NOT NULL AND patient {_IN_LIST}""",
            [json.dumps([*patients])] * 3,
        )
        return [each for (each,) in rows]

    def images_of(self, patients: Collection[str]) -> list[Row]:
        return self._images(f"patient {_IN_LIST}", [json.dumps([*patients])])

    def all_images(self) -> Iterator[Row]:
        last = 0
        while rows := self._images("id > ? ORDER BY id LIMIT 10000", [last]):
            yield from rows
            last = rows[-1]["id"]

    def remove_patients(self, patients: Collection[str], citations: Citations) -> list[str]:
        """Erase patients, and return the studies that remain and must be assessed again."""
        patients_json = [json.dumps([*patients])]
        with self._db.transaction():
            studies, images = self.stored_data(patients).studies, self.images_of(patients)
            # This includes the results of studies that were corrected to someone else.
            self._db.execute(f"DELETE FROM outbox WHERE patient {_IN_LIST}", patients_json)
            self._db.execute(
                f"UPDATE results SET patient = NULL WHERE patient {_IN_LIST}", patients_json
            )
            remaining = self.erase_images(images, citations, studies)
            # A label with only her accession number would pass to the next patient who has it.
            self._db.execute(
                f"""DELETE FROM labels WHERE +patient IS NULL AND +study_uid IS NULL
                    AND match_key IN (SELECT match_key FROM labels WHERE patient {_IN_LIST})""",
                patients_json,
            )
            for table in ("labels", "identities", "retired_images", "job_patients"):
                self._db.execute(f"DELETE FROM {table} WHERE patient {_IN_LIST}", patients_json)
            self._db.execute(f"DELETE FROM patients WHERE pseudonym {_IN_LIST}", patients_json)
        return remaining

    def erase_images(
        self, images: Sequence[Row], citations: Citations, studies: Collection[str] = ()
    ) -> list[str]:
        """Remove images with all that was derived from them, and clear the further ``studies``.

        Return the studies that remain: those with someone else's images, those whose result was
        sent under someone else and must be withdrawn there, and those whose summary lists one.
        """
        with self._db.transaction():
            citing = {row["study_uid"] for each in images for row in citations.results_citing(each)}
            studies = {*studies, *filter(None, (each["study_uid"] for each in images))}
            for uid in studies:
                own = [each for each in images if each["study_uid"] == uid]
                self._remove_images(uid, own + self._images(_WITHOUT_PATIENT, [uid]))
            cleared = studies | citing
            listing = ListedPriorStore(self._db).erase(cleared) - cleared
            return [*filter(self._clear_results, sorted(cleared)), *sorted(listing)]

    def remove_emptied_studies(self, keep_references: Collection[str]) -> int:
        """Remove the studies that `erase_images` emptied, once their withdrawals are delivered.

        ``keep_references`` names those that are still needed.
        """
        rows = self._db.rows(
            f"""SELECT study_uid AS uid, EXISTS (
                   SELECT 1 FROM images WHERE study_uid = emptied.study_uid) AS is_refilled
               FROM emptied_studies AS emptied
               WHERE NOT EXISTS (SELECT 1 FROM queue WHERE key = study_uid
                                 AND kind IN ('ingest', 'assess', 'deliver', 'deliver_to_ris'))
               AND study_uid NOT IN (SELECT uid FROM studies WHERE reference {_IN_LIST})""",
            [json.dumps([*keep_references])],
        )
        for row in rows:
            if row["is_refilled"]:
                self._db.execute("DELETE FROM emptied_studies WHERE study_uid = ?", [row["uid"]])
            else:
                self._remove_study(row["uid"])
        return len(rows)

    def has_emptied(self) -> bool:
        return bool(self._db.value("SELECT 1 FROM emptied_studies"))

    def remove_labels(self, admits: Callable[[Label], bool]) -> int:
        """Remove the labels that ``admits`` rejects, such as those that have no images."""
        rows = self._db.stream("SELECT id, accession, study_uid FROM labels")
        numbers = [
            number for number, *names in rows if not admits(Label(None, LabelSource.EXPORT, *names))
        ]
        return self._db.execute(f"DELETE FROM labels WHERE id {_IN_LIST}", [json.dumps(numbers)])

    def expire(self, before: datetime, count: int) -> tuple[int, int]:
        """Remove up to ``count`` studies older than ``before``, and old labels without a study.

        A patient's pseudonym stays, with her split and her jobs, so that she is never in the test
        set of a model that was trained on her.
        """
        limits = [timestamp(before), count]
        with self._db.transaction():
            rows = self._db.rows("SELECT uid FROM studies WHERE changed_at < ? LIMIT ?", limits)
            for row in rows:
                self._remove_images(row["uid"], self._images("study_uid = ?", [row["uid"]]))
                self._remove_study(row["uid"])
            labels = self._db.execute(
                """DELETE FROM labels WHERE id IN (
                       SELECT id FROM labels WHERE recorded_at < ?
                       AND NOT EXISTS (SELECT 1 FROM accessions WHERE match_key = labels.match_key)
                       AND NOT EXISTS (SELECT 1 FROM studies WHERE uid = study_uid) LIMIT 100 * ?)
                """,
                limits,
            )
            self._db.execute(
                "DELETE FROM images WHERE study_uid IS NULL AND received_at < ?", limits[:1]
            )
        return len(rows), labels

    def _images(self, where: str, values: Sequence[object]) -> list[Row]:
        columns = "id, sop_uid, study_uid, patient, likeness, picture, version"
        return self._db.rows(f"SELECT {columns} FROM images WHERE {where}", values)

    def _remove_images(self, uid: str, images: Sequence[Row]) -> None:
        """Remove images and the study's labels, except those that name a remaining patient.

        The files are deleted first, so that a crash orphans none.
        """
        for picture in filter(None, (each["picture"] for each in images)):
            self._pictures.delete(picture)
        labels, ids = json.dumps(self._labels_of(uid)), json.dumps([each["id"] for each in images])
        self._db.execute(f"DELETE FROM images WHERE id {_IN_LIST}", [ids])
        self._db.execute(
            f"""DELETE FROM labels WHERE id {_IN_LIST} AND (source = 'reader' OR NOT EXISTS (
                    SELECT 1 FROM images WHERE study_uid = ? AND patient = labels.patient))""",
            [labels, uid],
        )

    def _clear_results(self, uid: str) -> bool:
        """Keep only the record of where a study's results were sent. Return if it remains."""
        self._db.execute(
            f"""DELETE FROM outbox WHERE study_uid = ?
                AND (patient IS NULL OR NOT {MAY_HAVE_ARRIVED})""",
            [uid],
        )
        has_images = self._db.value("SELECT 1 FROM images WHERE study_uid = ? LIMIT 1", [uid])
        if not (has_images or self._db.value("SELECT 1 FROM outbox WHERE study_uid = ?", [uid])):
            self._db.execute(  # with the column's affinity, SQLite would not use the index
                """DELETE FROM backfill_queries WHERE json_extract(query, '$.accession')
                   IN (SELECT +accession FROM accessions WHERE study_uid = ?)""",
                [uid],
            )
            self._remove_study(uid)
            return False
        for table in _DERIVED_TABLES:
            self._db.execute(f"DELETE FROM {table} WHERE study_uid = ?", [uid])
        self._blank_results(uid)
        AccessionStore(self._db).refresh(uid)
        if not has_images:
            self._db.execute("INSERT OR IGNORE INTO emptied_studies VALUES (?)", [uid])
            self._db.execute("UPDATE studies SET age = NULL WHERE uid = ?", [uid])
        return True

    def _blank_results(self, uid: str) -> None:
        reason = Reason.REASSIGNED
        blank = Result(
            study_instance_uid=uid, status="not_assessed", reason=reason, detail=reason.sentence
        )
        body = blank.model_dump_json(exclude={"study_date"})
        for statement in (
            "UPDATE outbox SET state = 'unconfirmed' WHERE study_uid = :uid AND state = 'sending'",
            """DELETE FROM results WHERE study_uid = :uid
               AND revision NOT IN (SELECT revision FROM outbox WHERE study_uid = :uid)""",
            """UPDATE results SET status = 'not_assessed', reason = :reason, model_id = NULL,
               body = json_set(:body, '$.revision', revision) WHERE study_uid = :uid""",
        ):
            self._db.execute(statement, {"uid": uid, "reason": reason, "body": body})

    def _remove_study(self, uid: str) -> None:
        for table in ("outbox", "results", "identities", *_DERIVED_TABLES):
            self._db.execute(f"DELETE FROM {table} WHERE study_uid = ?", [uid])
        self._db.execute(
            f"DELETE FROM queue WHERE key = ? AND kind IN ({_QUEUED_KINDS}) AND kind != 'ingest'",
            [uid],
        )
        self._db.execute(
            "DELETE FROM backfill_studies WHERE backfill IN (SELECT id FROM backfills) AND uid = ?",
            [uid],
        )
        self._db.execute("DELETE FROM studies WHERE uid = ?", [uid])

    def _labels_of(self, uid: str) -> list[int]:
        """Return the ids of the labels that are, or may be, of this study.

        A label with a shared accession number is included unless it clearly belongs to the other
        study. It would otherwise pass to that study's patient once this one is gone.
        """
        rows = self._db.stream(
            """SELECT id FROM labels WHERE study_uid = :uid
               UNION SELECT id FROM accessions AS own CROSS JOIN labels USING (match_key)
               WHERE own.study_uid = :uid
               AND NOT EXISTS (SELECT 1 FROM studies WHERE uid = labels.study_uid)
               AND NOT EXISTS (
                   SELECT 1 FROM accessions AS other JOIN images USING (study_uid)
                   WHERE other.match_key = own.match_key AND study_uid != :uid AND (
                       other.accession = labels.accession AND own.accession != labels.accession
                       OR images.patient = labels.patient
                       OR images.patient IN (SELECT patient FROM images WHERE study_uid = :uid)))
            """,
            {"uid": uid},
        )
        return [number for (number,) in rows]
