"""Bring each study together with the labels that name it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any

from birads.joining import Candidate, Joined, Subject, join
from birads.label import Label
from birads.split import Split
from store.database import Database
from store.site.labels import COLUMNS, IS_STORED

_STUDIES = """
    SELECT uid, accession, match_key, study_date, age, min(split), sum(reason IS NULL) > 0,
           group_concat(DISTINCT coalesce(person, patient))
    FROM studies JOIN images ON study_uid = uid
    JOIN patients ON pseudonym = patient LEFT JOIN aliases USING (patient)
    WHERE {among} GROUP BY uid
"""
_NAMESAKES = "(uid = :uid OR match_key = (SELECT match_key FROM studies WHERE uid = :uid))"
# A label's UID goes before its accession number, where a study has that UID. A number that a
# study has exactly is not matched loosely to another.
_NAMES_IT = """(
    labels.study_uid = s.uid OR labels.match_key = s.match_key
    AND NOT EXISTS (SELECT 1 FROM studies WHERE uid = labels.study_uid)
    AND (labels.accession = s.accession
         OR loose AND NOT EXISTS (SELECT 1 FROM studies WHERE accession = labels.accession))
)"""
# The RIS may write IDs in another form than PACS. Then an unknown ID says nothing.
_IDS_ARE_COMPARABLE = """
    SELECT count(*) >= 20 AND avg(agrees) > 0.8 AND (SELECT count(*) FROM issuers) = 1 FROM (
        SELECT EXISTS (SELECT 1 FROM images WHERE study_uid = uid AND patient = report.patient)
               AS agrees
        FROM labels AS report INDEXED BY labels_reports CROSS JOIN studies USING (accession)
        WHERE report.patient NOT NULL ORDER BY report.id DESC LIMIT 200)
"""
_CANDIDATE = f"""
    recorded_at, coalesce(person, labels.patient),
    EXISTS (SELECT 1 FROM patients WHERE pseudonym IN (labels.patient, person)),
    {", ".join(f"labels.{column}" for column in COLUMNS)}
"""


@dataclass(frozen=True, slots=True)
class JoinedStudy:
    """``person`` and ``split`` are None for a study of several patients."""

    uid: str
    accession: str | None
    study_date: str | None
    age: int | None
    person: str | None
    split: Split | None
    usable: bool
    labels: Joined


class Joins:
    def __init__(self, db: Database) -> None:
        self._db = db

    def study(self, uid: str) -> JoinedStudy | None:
        return next(iter(list(self._joined(uid))), None)

    def studies(self) -> Iterator[JoinedStudy]:
        """Every study with a patient, by UID, from one state of the database."""
        return self._joined(None)

    def without_study(self) -> Iterator[list[Candidate]]:
        """The history of each accession number or UID that no study answers to."""
        rows = self._db.stream(
            f"""SELECT coalesce(labels.match_key, study_uid) AS name, labels.accession,
                       influenced, {_CANDIDATE}
                FROM labels LEFT JOIN aliases USING (patient)
                WHERE {IS_STORED} AND NOT EXISTS (SELECT 1 FROM studies AS s WHERE {_NAMES_IT})
                ORDER BY name, labels.accession, labels.id"""
        )
        for _, group in groupby(rows, itemgetter(0, 1)):
            yield [_candidate(*row[2:]) for row in group]

    def _joined(self, uid: str | None) -> Iterator[JoinedStudy]:
        with self._db.snapshot():
            sql = _STUDIES.format(among=_NAMESAKES if uid else "true")
            studies = {row[0]: row[1:] for row in self._db.stream(sql, {"uid": uid})}
            persons, spellings = defaultdict(set), defaultdict(set)
            for accession, key, *_, people in studies.values():
                persons[accession].update(people.split(","))
                spellings[key].add(accession)
            comparable = bool(self._db.value(_IDS_ARE_COMPARABLE))
            # The times catch a label that was not yet this study's when it came.
            rows = self._db.stream(
                f"""SELECT s.uid, labels.id, influenced OR recorded_at > s.shown_at, {_CANDIDATE}
                    FROM studies AS s
                    LEFT JOIN labels ON {_NAMES_IT} AND {IS_STORED}
                    LEFT JOIN aliases ON aliases.patient = labels.patient
                    WHERE {"s.uid = :uid" if uid else "true"} ORDER BY s.uid, labels.id""",
                {"uid": uid},
            )
            for study, group in groupby(rows, itemgetter(0)):
                if study not in studies:
                    continue
                accession, key, day, age, split, usable, people = studies[study]
                person = None if "," in people else people
                is_shared, has_lookalike = len(persons[accession]) > 1, len(spellings[key]) > 1
                subject = Subject(study, accession, person, is_shared, has_lookalike, comparable)
                joined = join(subject, [_candidate(*row[2:]) for row in group if row[1]])
                split = Split(split) if person else None
                yield JoinedStudy(study, accession, day, age, person, split, bool(usable), joined)


def _candidate(
    influenced: int | None, recorded_at: str, person: str | None, known: int, *label: Any
) -> Candidate:
    return Candidate(Label.stored(*label), bool(influenced), recorded_at, person, bool(known))
