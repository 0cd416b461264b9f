"""List and search studies, with queries whose cost does not grow with the store.

Only the search in names does. It reads one index of the names that are still kept.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from birads.label import accession_key
from birads.name_search import SearchQuery
from store.database import Database

MAX_FOUND = 200

_LINES = """
    SELECT uid, reference, accession, day, study_date, status,
           json_extract(body, '$.density') AS density, json_extract(body, '$.borderline'),
           EXISTS (SELECT 1 FROM labels WHERE (labels.study_uid = uid OR labels.match_key IN (
                       SELECT match_key FROM accessions WHERE study_uid = uid))
                   AND labels.density != json_extract(body, '$.density'))
    FROM studies AS s LEFT JOIN results ON study_uid = uid
    AND revision = (SELECT max(revision) FROM results WHERE study_uid = uid)
    WHERE {among} ORDER BY day {order}, changed_at {order}, s.rowid {order} LIMIT :count
"""
_BEYOND = """(day, changed_at, s.rowid)
    {} (SELECT day, changed_at, rowid FROM studies WHERE reference = :after)"""
_HAS_PREFIX = "{0} >= :text AND {0} < :text || char(1114111)"
# A corrected study may keep its earlier patient's name, under which it must not be found.
_WITH_TERMS = """
    SELECT study_uid FROM identities AS kept INDEXED BY identities_search WHERE {}
    AND EXISTS (SELECT 1 FROM images WHERE study_uid = kept.study_uid AND +patient = kept.patient)
    ORDER BY kept_at DESC LIMIT ?
"""


@dataclass(frozen=True)
class WorklistRecord:
    """A study and its latest result. ``may_disagree``: some label has another category."""

    uid: str
    reference: str
    accession: str | None
    day: str
    study_date: str | None
    status: str | None
    density: str | None
    borderline: bool | None
    may_disagree: bool


class WorklistIndex:
    def __init__(self, db: Database) -> None:
        self._db = db

    def lines(
        self,
        count: int,
        after: str = "",
        among: Sequence[str] | None = None,
        *,
        oldest_first: bool = False,
    ) -> list[WorklistRecord]:
        """Return a page of studies, newest first, starting after the reference ``after``."""
        comparison, order = (">", "ASC") if oldest_first else ("<", "DESC")
        conditions = []
        if after:
            conditions.append(_BEYOND.format(comparison))
        if among is not None:
            conditions.append("uid IN (SELECT value FROM json_each(:uids))")
        rows = self._db.stream(
            _LINES.format(among=" AND ".join(conditions) or "true", order=order),
            {"count": count, "after": after, "uids": json.dumps(among)},
        )
        return [WorklistRecord(*row) for row in rows]

    def by_reference(self, reference: str) -> str | None:
        uid: str | None = self._db.value("SELECT uid FROM studies WHERE reference = ?", [reference])
        return uid

    def by_number(self, text: str) -> set[str]:
        """Find studies by their UID, or by the start of an accession number.

        Only a number that is all digits is stored without its leading zeros.
        """
        sql = "SELECT study_uid FROM accessions WHERE " + _HAS_PREFIX
        return {
            *self._uids("SELECT uid FROM studies WHERE uid = :text", text),
            *self._uids(sql.format("accession"), text),
            *self._uids(sql.format("match_key"), accession_key(text) or text),
        }

    def by_terms(self, *queries: SearchQuery) -> set[str]:
        """Find the newest studies whose kept name and ID match any of the queries."""
        if not (queries := tuple(filter(None, queries))):
            return set()
        condition = " OR ".join(
            " AND ".join(
                f"({' OR '.join('instr(search_terms, ?)' for _ in spellings)})"
                for spellings in query
            )
            for query in queries
        )
        texts = [text for query in queries for spellings in query for text in spellings]
        rows = self._db.stream(_WITH_TERMS.format(f"({condition})"), [*texts, MAX_FOUND])
        return {uid for (uid,) in rows}

    def of_patients(self, patients: Sequence[str]) -> set[str]:
        sql = """SELECT DISTINCT study_uid FROM images
                 WHERE patient IN (SELECT value FROM json_each(:text))"""
        return self._uids(sql, json.dumps(patients))

    def _uids(self, sql: str, text: str) -> set[str]:
        return {uid for (uid,) in self._db.stream(f"{sql} LIMIT {MAX_FOUND}", {"text": text})}
