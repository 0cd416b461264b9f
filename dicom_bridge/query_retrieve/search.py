"""Find all studies in a PACS that limits its C-FIND matches, whether or not it says so.

A query whose response may be truncated is split into narrower queries, first by date. A single day
is split both by time and by the end of the patient ID, since a study may have no time. Each
narrower query records how many matches it must at least have, which shows whether PACS supports
matching on that key.
"""

import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from statistics import median_low

from birads.frozen_model import FrozenModel

WINDOW = timedelta(days=31)

_DAY = timedelta(days=1)
_LAST_SECOND = 24 * 3600 - 1


@dataclass(frozen=True)
class StudyMatch:
    """``second`` is the study's time, counted from midnight."""

    uid: str
    accession: str | None = None
    day: date | None = None
    second: int | None = None
    patient_id: str = ""
    modalities: tuple[str, ...] = ()


@dataclass(frozen=True)
class FindResponse:
    """``cut_short``: PACS reported truncation. Duplicates stay, as they count toward its limit.

    ``is_complete``: PACS has shown that its limit, if it has one, is higher.
    """

    studies: Sequence[StudyMatch]
    cut_short: bool = False
    is_complete: bool = False


class StudyQuery(FrozenModel):
    """One C-FIND for studies. Ranges include both ends."""

    accession: str | None = None
    days: tuple[date, date] | None = None
    seconds: tuple[int, int] | None = None
    id_suffix: str = ""
    at_least: int = 0

    def matches(self, study: StudyMatch) -> bool:
        if self.accession not in (None, study.accession):
            return False
        if self.days and not (study.day and self.days[0] <= study.day <= self.days[1]):
            return False
        if self.seconds and study.second not in range(self.seconds[0], self.seconds[1] + 1):
            return False
        return study.patient_id.endswith(self.id_suffix)


def date_range_queries(first: date, last: date) -> Iterator[StudyQuery]:
    """Yield the newest dates first: they more often have labels, and match today's devices."""
    while last >= first:
        yield StudyQuery(days=(max(last - WINDOW + _DAY, first), last))
        last -= WINDOW


def matching_studies(query: StudyQuery, response: FindResponse) -> list[StudyMatch]:
    """Leave out what PACS returned only because it ignores a key."""
    requested = StudyQuery(accession=query.accession, days=query.days)
    return [
        study
        for study in response.studies
        if study.uid
        and requested.matches(study)
        and (query.accession or not study.modalities or "MG" in study.modalities)
    ]


def follow_up_queries(
    query: StudyQuery, response: FindResponse, largest: int
) -> list[StudyQuery] | None:
    """Return the queries that are still needed, or None if no query can find what may be missing.

    No response exceeds the limit, so one with fewer matches than the ``largest`` is complete.
    """
    studies = response.studies
    if query.days is None:
        return None if response.cut_short else []
    has_several = len({study.uid for study in studies}) > 1
    may_be_at_limit = has_several and len(studies) >= largest and not response.is_complete
    may_be_truncated = response.cut_short or may_be_at_limit
    if len(studies) >= query.at_least and not may_be_truncated:
        return []
    keys_were_applied = len(studies) >= query.at_least and all(map(query.matches, studies))
    first, last = query.days
    if query.seconds and not keys_were_applied:
        return []  # the whole day is also being queried by patient ID
    if query.id_suffix:
        return _split_by_patient_id(query, studies) if keys_were_applied else None
    if first < last:
        days = [study.day for study in studies if study.day and query.matches(study)]
        if studies and not days:
            return None
        pivot = median_low(days) if days else first + (last - first) / 2
        spans = ((pivot + _DAY, last), (pivot, pivot), (first, pivot - _DAY))
        return _with_minimum_counts(
            [StudyQuery(days=span) for span in spans if span[0] <= span[1]], studies
        )
    start, end = query.seconds or (0, _LAST_SECOND)
    seconds = [study.second for study in studies if study.second is not None]
    if start < end and seconds and len(seconds) == len(studies):
        middle = median_low(seconds)
        parts = ((start, middle - 1), (middle, middle), (middle + 1, end))
        queries = [
            StudyQuery(days=query.days, seconds=part) for part in parts if part[0] <= part[1]
        ]
        by_id = None if query.seconds else _split_by_patient_id(query, studies)
        return _with_minimum_counts(queries, studies) + (by_id or [])
    return _split_by_patient_id(query, studies)


def _split_by_patient_id(
    query: StudyQuery, studies: Sequence[StudyMatch]
) -> list[StudyQuery] | None:
    ids = {study.patient_id for study in studies}
    if len(ids) <= 1 and query.id_suffix:
        return None
    characters = {each for each in "".join(ids) if " " < each <= "~" and each not in "*?\\"}
    symbols = sorted({*string.digits, *string.ascii_uppercase, *characters})
    queries = [query.model_copy(update={"id_suffix": each + query.id_suffix}) for each in symbols]
    return _with_minimum_counts(queries, studies)


def _with_minimum_counts(
    queries: list[StudyQuery], studies: Sequence[StudyMatch]
) -> list[StudyQuery]:
    return [
        query.model_copy(update={"at_least": sum(map(query.matches, studies))}) for query in queries
    ]
