"""List the studies of a period, and load many studies with their latest results at once."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from birads.header import ImageHeader
from birads.period import Period
from birads.result import Result
from store.database import Database
from store.site.studies import StudyRecord, parse_result

_IN_LIST = "IN (SELECT value FROM json_each(?))"
# An erasure leaves a study without images until its withdrawal is sent.
_IS_NOT_ERASED = """(uid NOT IN emptied_studies
    OR EXISTS (SELECT 1 FROM images WHERE images.study_uid = uid))"""
# `day` is the day of arrival if the date is missing, and also if it has an older device's dots.
_DATED = """
    SELECT uid, rowid AS arrival, iif(
        study_date GLOB '[12][0-9][0-9][0-9][.-][01][0-9][.-][0-3][0-9]',
        replace(replace(study_date, '.', ''), '-', ''), day) AS digits FROM studies
"""


@dataclass(frozen=True)
class ListedStudy:
    """``has_work``: its images wait to be read, or it waits to be assessed."""

    record: StudyRecord
    latest: Result | None
    has_work: bool


class StudyListing:
    def __init__(self, db: Database) -> None:
        self._db = db

    def of_period(self, period: Period) -> list[str]:
        """Return the UIDs, oldest first. A study without a date counts on the day it arrived."""
        ends = period.first or date.min, period.last or date.max
        rows = self._db.stream(
            f"SELECT uid FROM ({_DATED}) WHERE digits BETWEEN ? AND ? ORDER BY digits, arrival",
            [day.isoformat().replace("-", "") for day in ends],
        )
        return [uid for (uid,) in rows]

    def count_unread(self) -> int:
        """Count the studies whose images are all still in the spool, and so have no date yet."""
        sql = """SELECT count(DISTINCT study_uid) FROM arrivals
                 WHERE NOT EXISTS (SELECT 1 FROM studies WHERE uid = study_uid)"""
        return int(self._db.value(sql))

    def load(self, uids: Sequence[str]) -> dict[str, ListedStudy]:
        rows = self._db.rows(
            f"""SELECT uid, reference, accession, study_date, format, body,
                       EXISTS (SELECT 1 FROM arrivals WHERE arrivals.study_uid = uid)
                       OR EXISTS (SELECT 1 FROM queue WHERE kind = 'assess' AND key = uid) AS work
                FROM studies LEFT JOIN results ON study_uid = uid
                AND revision = (SELECT max(revision) FROM results WHERE study_uid = uid)
                WHERE uid {_IN_LIST} AND {_IS_NOT_ERASED}""",
            [json.dumps(uids)],
        )
        return {
            row["uid"]: ListedStudy(
                StudyRecord(row["uid"], row["reference"], row["accession"], row["study_date"]),
                parse_result(row) if row["body"] else None,
                bool(row["work"]),
            )
            for row in rows
        }

    def headers(self, uids: Sequence[str]) -> dict[str, list[ImageHeader]]:
        """Return the headers of each study's images that could be read."""
        rows = self._db.stream(
            f"""SELECT study_uid, header FROM images
                WHERE study_uid {_IN_LIST} AND +patient NOT NULL""",
            [json.dumps(uids)],
        )
        found = defaultdict(list)
        for uid, header in rows:
            found[uid].append(ImageHeader.model_validate_json(header))
        return found
