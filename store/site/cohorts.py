"""The join of labels to images, which decides what a site can learn from."""

from birads.cohort import Cohort, Example
from birads.density import Density
from birads.header import PHANTOM_MANUFACTURER
from birads.split import Split
from store.database import Database

# A reader's own category goes before an export's, and the newest of either counts. A study with
# two patients joins nothing, and neither does an accession number that two patients share.
_LABELLED = """
    WITH labelled AS MATERIALIZED (
        SELECT uid, min(patient) AS patient, coalesce(
            (SELECT density FROM labels WHERE study_uid = uid ORDER BY id DESC LIMIT 1),
            (SELECT density FROM labels WHERE accession = studies.accession AND 1 = (
                SELECT count(DISTINCT patient) FROM studies AS same
                JOIN images ON study_uid = same.uid WHERE same.accession = studies.accession
            ) ORDER BY id DESC LIMIT 1)
        ) AS density
        FROM studies JOIN images ON study_uid = uid
        GROUP BY uid
        HAVING count(DISTINCT patient) = 1 AND sum(reason IS NULL) > 0 AND density IS NOT NULL
    )
"""
# As in a result, a synthetic image gives way to a true one of the same view.
_HAS_TRUE_2D = """
    json_extract(header, '$.acquisition.synthetic_2d') AND EXISTS (
        SELECT 1 FROM images AS other WHERE other.study_uid = uid AND other.reason IS NULL
        AND NOT json_extract(other.header, '$.acquisition.synthetic_2d')
        AND json_extract(other.header, '$.acquisition.laterality', '$.acquisition.view')
          = json_extract(images.header, '$.acquisition.laterality', '$.acquisition.view')
    )
"""


class Cohorts:
    def __init__(self, db: Database) -> None:
        self._db = db

    def select(self, split: Split) -> Cohort:
        """The usable, labelled images of one split, in an order that arrival does not affect."""
        rows = self._db.rows(
            f"""{_LABELLED}
                SELECT picture, labelled.patient, uid, density,
                       json_extract(header, '$.acquisition.laterality') AS side,
                       json_extract(header, '$.manufacturer') = ? AS phantom
                FROM labelled
                JOIN patients ON pseudonym = labelled.patient
                JOIN images ON study_uid = uid
                WHERE split = ? AND reason IS NULL AND NOT ({_HAS_TRUE_2D})
                ORDER BY uid, sop_uid""",
            [PHANTOM_MANUFACTURER, split],
        )
        return [
            Example(
                row["picture"],
                row["patient"],
                row["uid"],
                row["side"],
                Density(row["density"]),
                bool(row["phantom"]),
            )
            for row in rows
        ]

    def count(self) -> tuple[int, dict[Split, int]]:
        """The number of labelled studies, and of their patients in each split."""
        rows = self._db.rows(
            f"""{_LABELLED}
                SELECT split, count(*) AS studies, count(DISTINCT patient) AS patients
                FROM labelled JOIN patients ON pseudonym = patient GROUP BY split"""
        )
        patients = dict.fromkeys(Split, 0) | {Split(row["split"]): row["patients"] for row in rows}
        return sum(row["studies"] for row in rows), patients

    def record(self, job: str, split: Split, cohort: Cohort) -> None:
        """Note which patients a job used."""
        with self._db.transaction():
            for patient in {example.patient for example in cohort}:
                self._db.execute(
                    "INSERT OR IGNORE INTO job_patients VALUES (?, ?, ?)", [job, patient, split]
                )
