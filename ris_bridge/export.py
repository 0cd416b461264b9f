"""Read an export of densities or reports. A wrong label is worse than none."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

from birads.density import Density
from birads.errors import InputError, LimitError
from birads.label import Label, Language, Source
from ris_bridge import accessions
from ris_bridge.categories import is_assessment, is_numeral, parse_category
from ris_bridge.headings import HEADINGS, OPTIONS, may_be_assessment
from ris_bridge.race import parse_race
from ris_bridge.report.parse import MAX_CHARACTERS, parse_report
from ris_bridge.report.verdict import Abstention, Verdict
from ris_bridge.tables.delimited import AmbiguousColumnError, NoHeaderError, Table
from ris_bridge.tables.files import DEFAULT_ENCODING, open_table

MAX_ROWS = 2_000_000

_UID = re.compile(r"[0-9]+(\.[0-9]+){2,}")
_SHIFTED = "The row has more cells than the header, so its columns may have shifted."
CONFLICT = "Another row gives this study another density."
_MAX_STUDIES_OF_AN_ORDER = 10

_Row = tuple[int, str | None, Label | str]
"""A row's number, its accession number, and its label or why it has none."""


@dataclass(frozen=True)
class Layout:
    """``columns`` gives a heading in place of the usual ones, by the names of `HEADINGS`."""

    encoding: str = DEFAULT_ENCODING
    sheet: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    language: Language | None = None
    with_race: bool = False


@dataclass(frozen=True, slots=True)
class Rejection:
    """The reason never quotes the row, which may hold patient data."""

    row: int
    reason: str


@dataclass(frozen=True)
class Export:
    """``rows`` has each study's label under the number of its first row."""

    rows: dict[int, Label]
    rejected: list[Rejection]

    @property
    def labels(self) -> dict[str, Density]:
        return {
            each.accession or each.study_uid or "": each.density
            for each in self.rows.values()
            if each.density
        }


def read_export(
    path: Path,
    layout: Layout | None = None,
    on_row: Callable[[int], None] = lambda _: None,
    scratch: Path | None = None,
) -> Export:
    layout = layout or Layout()
    columns = {**HEADINGS, **{name: (heading,) for name, heading in layout.columns.items()}}
    values = [name for name in ("density", "report") if name in layout.columns]
    needed = [
        ("accession_number", "study_instance_uid"),
        values or ("density", "report", "acr"),
        *((name,) for name in layout.columns),
    ]
    try:
        with open_table(path, columns, needed, layout.encoding, layout.sheet, scratch) as table:
            value = next(name for name in needed[1] if name in table.headings)
            return _settle(_read_rows(table, value, layout, on_row))
    except NoHeaderError as error:
        remedy = "Name them, as in --accession-column HEADING --density-column HEADING."
        raise NoHeaderError(error.problem, f"{remedy} A file without one needs a header.") from None
    except AmbiguousColumnError as error:
        raise InputError(error.problem, f"Name one with {OPTIONS[error.name]}.") from None


def _read_rows(
    table: Table, value: str, layout: Layout, on_row: Callable[[int], None]
) -> Iterator[_Row]:
    heading, race = table.headings[value], "race" if "race" in table.headings else "ethnicity"
    read = _report_reader(layout) if value == "report" else _CategoryReader(heading, layout)
    race_of = lru_cache(1024)(parse_race)
    names = ("accession_number", "study_instance_uid", value, race if layout.with_race else "")
    for count, (row, cells) in enumerate(table.rows(*names), 1):
        if count > MAX_ROWS:
            raise LimitError(f"The file has more than {MAX_ROWS:,} rows.", "Import it in parts.")
        on_row(count)
        if cells is None:
            yield row, None, _SHIFTED
            continue
        if len(cells[2]) > MAX_CHARACTERS:
            yield row, None, f"The text is longer than {MAX_CHARACTERS:,} characters."
            continue
        accession, uid, verdict = accessions.unwrap(cells[0]), cells[1], read(row, cells[2])
        is_uid = len(uid) <= 64 and _UID.fullmatch(uid)
        fault = accessions.accession_fault(accession)
        if fault and not is_uid:
            yield row, None, "The study UID is not one." if uid and not accession else fault
        elif verdict.density:
            label = Label(
                verdict.density,
                Source.EXPORT,
                None if fault else accession,
                uid if is_uid else None,
                edition=verdict.edition,
                race=race_of(cells[3]),
                loose=not (fault or (accession.isdecimal() and accession.startswith("0"))),
            )
            yield row, accession, label
        else:
            yield row, accession, _explain(verdict, value, cells[2])


def _explain(verdict: Verdict, value: str, cell: str) -> str:
    if not cell:
        return f"The {'report' if value == 'report' else 'density'} is empty."
    if verdict.reason and (value == "report" or verdict.reason is Abstention.RANGE):
        return verdict.reason.sentence.replace("report", "report" if value == "report" else "cell")
    return "The density is not one of a, b, c and d."


def _report_reader(layout: Layout) -> Callable[[int, str], Verdict]:
    language = layout.language
    if language is None:
        raise InputError(
            "The file holds reports, and their language is not declared.",
            "Add --language en, de, fr or es, or set labels.language.",
        )
    parse = lru_cache(1024)(parse_report)
    return lambda _, cell: parse(cell, language)


class _CategoryReader:
    """Stops the import at the first sign that numerals are BI-RADS assessments."""

    def __init__(self, heading: str, layout: Layout) -> None:
        self._language = layout.language
        self._is_doubtful = may_be_assessment(heading, layout.language)
        self._assessment_row, self._has_numerals = 0, False
        self._kinds = lru_cache(1024)(lambda cell: (is_numeral(cell), is_assessment(cell)))

    def __call__(self, row: int, cell: str) -> Verdict:
        numeral, assessment = self._kinds(cell)
        self._has_numerals |= numeral
        self._assessment_row = self._assessment_row or (row if assessment else 0)
        if self._has_numerals and (self._assessment_row or self._is_doubtful):
            sign = f"row {self._assessment_row} has a value that no density has"
            raise InputError(
                "The density column seems to hold BI-RADS assessments (0 to 6): "
                f"{sign if self._assessment_row else 'its heading is also used for those'}. "
                "Nothing was imported.",
                "Export the breast composition (a to d, or 1 to 4). If it is that, "
                f"{'remove such rows' if self._assessment_row else 'head the column density'}.",
            )
        return parse_category(cell, self._language)


def _settle(rows: Iterator[_Row]) -> Export:
    """Keep one label for each study, and none for a study whose rows differ."""
    labels: dict[int, Label] = {}
    rejected: list[Rejection] = []
    first_rows: dict[str | None, int] = {}
    repeats: dict[int, list[int]] = {}
    conflicting: set[int] = set()
    named: dict[int, str | None] = {}
    for row, accession, label in rows:
        if isinstance(label, str):
            named[row] = accession
            rejected.append(Rejection(row, label))
        elif (first := first_rows.setdefault(label.study_uid or label.accession, row)) == row:
            labels[row] = label
        else:
            repeats.setdefault(first, []).append(row)
            if labels[first].density != label.density:
                conflicting.add(first)
    first_rows.clear()
    named.update((row, each.accession) for row, each in labels.items())
    for first in conflicting:
        del labels[first]
    for namesakes in accessions.namesakes(named):
        if len({named[row] for row in namesakes}) > 1:  # so the file has kept its zeros
            labels.update((r, replace(labels[r], loose=False)) for r in namesakes if r in labels)
        namesakes = [row for row in namesakes if row in labels]
        conflicting.update(_tell_apart(labels, namesakes))
    for first in conflicting:
        labels.pop(first, None)
        rejected += [Rejection(row, CONFLICT) for row in (first, *repeats.get(first, ()))]
    return Export(labels, sorted(rejected, key=lambda rejection: rejection.row))


def _tell_apart(labels: dict[int, Label], rows: list[int]) -> Iterator[int]:
    """Where rows with one accession number differ, or are so many that it is a placeholder, only
    a UID can name a study. Yield the rows that differ and have none."""
    densities: dict[str | None, set[Density | None]] = {}
    for row in rows:
        densities.setdefault(labels[row].accession, set()).add(labels[row].density)
    for row in rows:
        label = labels[row]
        differ = len(densities[label.accession]) > 1
        if label.study_uid and (differ or len(rows) > _MAX_STUDIES_OF_AN_ORDER):
            labels[row] = replace(label, accession=None, loose=False)
        elif differ:
            yield row
