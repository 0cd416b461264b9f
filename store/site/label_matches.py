"""Join each study with the labels that name it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

from birads.dates import parse_date
from birads.density import Density
from birads.label import Label, LabelSource, current_labels_by_source
from birads.label_matching import (
    LabelCandidate,
    LabelMatch,
    StudyAccession,
    StudyToMatch,
    match_labels,
)
from birads.patient_matching import PatientEvidence
from birads.split import Split
from store.database import Database
from store.site.labels import COLUMNS, IS_STORED
from store.site.patients import is_one_person

_STUDIES = """
    SELECT uid, accession, study_date, age, min(split), sum(reason IS NULL) > 0,
           group_concat(DISTINCT
               patient || ';' || coalesce(person, patient) || ';' || coalesce(evidence, ''))
    FROM studies JOIN images ON study_uid = uid
    JOIN patients ON pseudonym = patient LEFT JOIN aliases USING (patient)
    WHERE {condition} GROUP BY uid
"""
_STUDIES_SHARING_ACCESSION = """{uid} IN (SELECT * FROM {listed} UNION
    SELECT study_uid FROM accessions
    WHERE match_key IN (SELECT match_key FROM accessions WHERE study_uid IN {listed}))"""
_LABELS_NAMED = """labels.id IN (SELECT id FROM labels WHERE match_key IN {listed}
    UNION ALL SELECT id FROM labels WHERE study_uid IN {listed} AND +match_key IS NULL)"""
_NAMES_PER_QUERY = 500
# A label's study UID takes precedence over its accession number, where a study has that UID.
# A number that one study has exactly is not matched loosely to another.
_LABEL_MATCHES_ACCESSION = """
    {label}.match_key = own.match_key
    AND NOT EXISTS (SELECT 1 FROM studies WHERE uid = {label}.study_uid)
    AND ({label}.accession = own.accession OR {label}.loose
         AND NOT EXISTS (SELECT 1 FROM accessions WHERE accession = {label}.accession))
"""
_LABEL_MATCHES_STUDY = f"""labels.id IN (
    SELECT id FROM labels WHERE study_uid = s.uid UNION ALL
    SELECT id FROM accessions AS own CROSS JOIN labels AS other
    WHERE own.study_uid = s.uid AND {_LABEL_MATCHES_ACCESSION.format(label="other")})
"""
# A source writes patient IDs as PACS does if at least half of its recent ones match the images'.
_IDS_ARE_COMPARABLE = """
    SELECT avg(agrees) >= 0.5 AND (SELECT count(*) FROM issuers) = 1 FROM (
        SELECT EXISTS (SELECT 1 FROM images WHERE study_uid = own.study_uid
                       AND +patient = label.patient) AS agrees
        FROM (SELECT accession, patient FROM labels INDEXED BY labels_identified
              WHERE patient NOT NULL AND source = ? ORDER BY id DESC LIMIT 5000) AS label
        CROSS JOIN accessions AS own USING (accession) LIMIT 200)
"""
_CANDIDATE = f"""
    recorded_at, coalesce(person, labels.patient),
    EXISTS (SELECT 1 FROM patients WHERE pseudonym IN (labels.patient, person)),
    {", ".join(f"labels.{column}" for column in COLUMNS)}
"""


@dataclass(frozen=True, slots=True)
class JoinedStudy:
    """``person`` and ``split`` are None for a study of several patients.

    ``compares_ids``: the match depends on whether a source writes patient IDs as the images do.
    """

    uid: str
    accession: str | None
    study_date: str | None
    age: int | None
    person: str | None
    split: Split | None
    usable: bool
    labels: LabelMatch
    compares_ids: bool


class LabelMatchStore:
    def __init__(self, db: Database) -> None:
        self._db = db

    def study(self, uid: str) -> JoinedStudy | None:
        return next(iter(list(self._joined([uid]))), None)

    def density(self, uid: str) -> Density | None:
        """Return the category of the label that counts for a study."""
        study = self.study(uid)
        return study.labels.density if study else None

    def studies(self, uids: Collection[str] | None = None) -> Iterator[JoinedStudy]:
        """Yield every study that has a patient, or these, ordered by UID, from one snapshot."""
        return chain.from_iterable(map(self._joined, _batches(uids)))

    def without_study(self) -> Iterator[list[LabelCandidate]]:
        """Yield the labels of each accession number or UID that matches no study."""
        return (history for _, history in self._without_study(()))

    def waiting(self, names: Collection[str] | None = None) -> Iterator[tuple[str, LabelCandidate]]:
        """Yield the current label of each of `without_study`, with its name.

        A name is the normalised accession number, or else the UID.
        """
        for name, history in chain.from_iterable(map(self._without_study, _batches(names))):
            current = current_labels_by_source([each.label for each in history])
            chosen = next(iter(current.values()), None)
            yield from ((name, each) for each in history if each.label is chosen)

    def are_ids_comparable(self, source: LabelSource) -> bool:
        return bool(self._db.value(_IDS_ARE_COMPARABLE, [source]))

    def _without_study(self, names: Sequence[str]) -> Iterator[tuple[str, list[LabelCandidate]]]:
        rows = self._db.stream(
            f"""SELECT coalesce(labels.match_key, study_uid) AS name, labels.accession,
                       influenced, {_CANDIDATE}
                FROM labels LEFT JOIN aliases USING (patient)
                WHERE {_among(names, _LABELS_NAMED)} AND {IS_STORED}
                AND NOT EXISTS (SELECT 1 FROM studies WHERE uid = study_uid)
                AND NOT EXISTS (SELECT 1 FROM accessions AS own
                                WHERE {_LABEL_MATCHES_ACCESSION.format(label="labels")})
                ORDER BY name, labels.accession, labels.id""",
            names,
        )
        for (name, _), group in groupby(rows, itemgetter(0, 1)):
            yield name, [_candidate(*row[2:]) for row in group]

    def _joined(self, uids: Sequence[str]) -> Iterator[JoinedStudy]:
        cached, compared = cache(self.are_ids_comparable), set[LabelSource]()

        def comparable(source: LabelSource) -> bool:
            compared.add(source)
            return cached(source)

        with self._db.snapshot():
            sql = _STUDIES.format(condition=_among(uids, _STUDIES_SHARING_ACCESSION, uid="uid"))
            studies = {row[0]: row[1:] for row in self._db.stream(sql, uids)}
            accessions = self._accessions(uids, {key: row[-1] for key, row in studies.items()})
            # Comparing the times catches a label that matched no study when it arrived.
            rows = self._db.stream(
                f"""SELECT s.uid, labels.id, influenced OR recorded_at > s.shown_at, {_CANDIDATE}
                    FROM studies AS s
                    LEFT JOIN labels ON {_LABEL_MATCHES_STUDY} AND {IS_STORED}
                    LEFT JOIN aliases ON aliases.patient = labels.patient
                    WHERE {_among(uids, "s.uid IN {listed}")} ORDER BY s.uid, labels.id""",
                uids,
            )
            for study, group in groupby(rows, itemgetter(0)):
                if study not in studies:
                    continue
                accession, day, age, split, usable, concatenated = studies[study]
                images = _split_image_patients(concatenated)
                person = images[0][1] if len(images) == 1 or is_one_person(images) else None
                patient, _, stored_evidence = max(images, key=_evidence_preference)
                numbers, evidence = (
                    accessions.get(study, ()),
                    PatientEvidence.stored(stored_evidence),
                )
                has_no_id = bool(stored_evidence) and not evidence.number
                if not stored_evidence:  # an earlier release has stored it
                    evidence = PatientEvidence.of(studied=[parse_date(day)])
                to_match = StudyToMatch(
                    study, numbers, person, patient, evidence, has_no_id, comparable
                )
                compared.clear()
                match = match_labels(to_match, [_candidate(*row[2:]) for row in group if row[1]])
                split = Split(split) if person else None
                yield JoinedStudy(
                    study, accession, day, age, person, split, bool(usable), match, bool(compared)
                )

    def _accessions(
        self, uids: Sequence[str], images: dict[str, str]
    ) -> dict[str, list[StudyAccession]]:
        condition = _among(uids, _STUDIES_SHARING_ACCESSION, uid="study_uid")
        sql = f"SELECT study_uid, accession, match_key FROM accessions WHERE {condition}"
        rows = [row for row in self._db.stream(sql, uids) if row[0] in images]
        persons: dict[str, set[str]] = defaultdict(set)
        spellings, found = defaultdict(set), defaultdict(list)
        for study, number, key in rows:
            persons[number].update(person for _, person, _ in _split_image_patients(images[study]))
            spellings[key].add(number)
        studies = Counter(number for _, number, _ in rows)
        for study, number, key in rows:
            is_shared, has_lookalike = len(persons[number]) > 1, len(spellings[key]) > 1
            found[study].append(
                StudyAccession(number, is_shared, studies[number] > 1, has_lookalike)
            )
        return found


def _batches(names: Collection[str] | None) -> list[Sequence[str]]:
    """Sort and split the names. None gives one empty batch, which `_among` takes for all."""
    if names is None:
        return [()]
    ordered = sorted(names)
    return [ordered[at : at + _NAMES_PER_QUERY] for at in range(0, len(ordered), _NAMES_PER_QUERY)]


def _among(names: Sequence[str], condition: str, **fields: str) -> str:
    """Put the names' parameters into a condition. SQLite's JSON would cut a name off at a NUL."""
    listed = ", ".join(f"(?{number + 1})" for number in range(len(names)))
    return condition.format(listed=f"(VALUES {listed})", **fields) if names else "true"


def _evidence_preference(image: tuple[str, str, str]) -> tuple[bool, int]:
    """Prefer the surviving ID of a merge, which has the current name, then the fullest evidence."""
    patient, person, evidence = image
    return patient == person, len(evidence)


def _split_image_patients(concatenated: str) -> list[tuple[str, str, str]]:
    """Split the last column of `_STUDIES` into distinct (pseudonym, person, evidence)."""
    parts = (each.split(";") for each in concatenated.split(","))
    return [(patient, person, evidence) for patient, person, evidence in parts]


def _candidate(
    influenced: int | None, recorded_at: str, person: str | None, known: int, *label: Any
) -> LabelCandidate:
    stated = Label.stored(*label).with_credible_times(recorded_at)
    return LabelCandidate(stated, bool(influenced), recorded_at, person, bool(known))
