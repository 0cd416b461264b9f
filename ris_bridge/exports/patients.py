"""Read the patient ID, birth date and study date from an export's row."""

import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta
from functools import lru_cache

from dateutil import parser

from birads.dates import DateOrder
from birads.header import PatientId
from birads.label import Label
from birads.patient_matching import PatientEvidence
from ris_bridge.accessions import strip_spreadsheet_quoting

PATIENT_COLUMNS = ("patient_id", "birth_date", "study_date")

PatientLinker = Callable[[Label, Sequence[PatientId], PatientEvidence], Label]
"""Adds the patient to a label, as a pseudonym and keyed evidence."""

_MAX_CELL_LENGTH = 64
# A cell that lacks a part of the date parses differently with these two defaults.
_DEFAULTS = datetime(2001, 1, 1), datetime(2002, 3, 3)
_ROUNDED = re.compile(r"\d([.,]\d+E\+?|E\+)\d+", re.IGNORECASE)
_UNIX_EPOCH = date(1970, 1, 1)  # a study date up to this is a placeholder
_SPREADSHEET_EPOCH = date(1899, 12, 30)
_SPREADSHEET_SERIAL = re.compile(r"([1-6]\d{4})([.,]\d+)?")
_YEAR_FIRST = re.compile(r"((?:19|20)\d\d)(?:(\d\d)(\d\d)|[-./](\d\d?)[-./](\d\d?))")
_READINGS: dict[DateOrder | None, list[dict[str, bool]]] = {
    None: [{}, {"dayfirst": True}, {"yearfirst": True}],
    "day-first": [{"dayfirst": True}],
    "month-first": [{}],
}
_YEAR_LAST = re.compile(r"(\d\d?)(\d\d)((?:19|20)\d\d)")


def with_patient(
    label: Label, cells: Sequence[str], identify: PatientLinker, order: DateOrder | None = None
) -> Label:
    """Add the patient from ``cells``, which are `PATIENT_COLUMNS`. Invalid ones are ignored."""
    if not any(cells):
        return label
    number, born, studied = (strip_spreadsheet_quoting(cell)[:_MAX_CELL_LENGTH] for cell in cells)
    ids = [PatientId.parse(number)] if number and not _ROUNDED.fullmatch(number) else []
    births = [
        each for day in possible_dates(born, order) for each in _with_earlier_century(born, day)
    ]
    days = [day for day in possible_dates(studied, order) if day > _UNIX_EPOCH]
    return identify(label, ids, PatientEvidence.of(born=births, studied=days))


@lru_cache(1 << 15)
def possible_dates(cell: str, order: DateOrder | None = None) -> tuple[date, ...]:
    """Return every day that a cell may mean. Without an ``order``, 01/02/2025 means two."""
    if parts := _YEAR_FIRST.match(cell):
        year, month, day_of_month = map(int, filter(None, parts.groups()))
        with suppress(ValueError):
            return (date(year, month, day_of_month),)
    if serial := _SPREADSHEET_SERIAL.fullmatch(
        cell
    ):  # a spreadsheet's date that has lost its format
        return (_SPREADSHEET_EPOCH + timedelta(int(serial[1])),)
    if parts := _YEAR_LAST.fullmatch(cell):
        cell = "/".join(parts.groups())
    elif cell.isdecimal():  # 201001 may be a month
        return ()
    found = set()
    for reading in _READINGS[order]:
        with suppress(ValueError, ArithmeticError), warnings.catch_warnings(action="ignore"):
            days = {parser.parse(cell, default=each, **reading).date() for each in _DEFAULTS}
            if len(days) == 1:
                found |= days
    return tuple(sorted(day for day in found if 1900 <= day.year < 2200))


def _with_earlier_century(cell: str, day: date) -> list[date]:
    """Add the same day 100 years earlier if the cell's year has only two digits."""
    if str(day.year) in cell or day == date(2000, 2, 29):  # 1900 was no leap year
        return [day]
    return [day, day.replace(year=day.year - 100)]
