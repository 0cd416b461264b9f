"""Turn each row of an export into a label, or into the reason why it has none."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from birads.errors import InputError, LimitError
from birads.header import Laterality
from birads.label import Label, LabelSource
from ris_bridge import accessions
from ris_bridge.exports import patients
from ris_bridge.exports.densities import CategoryReader, is_blank
from ris_bridge.exports.headings import is_unsigned_report, names_software, parse_side
from ris_bridge.exports.layout import ExportLayout
from ris_bridge.race_ethnicity import parse_race
from ris_bridge.report_text.parse import MAX_CHARACTERS, parse_report
from ris_bridge.report_text.parsed_density import Abstention, ParsedDensity
from ris_bridge.report_text.unparsed import unparsed_sentences
from ris_bridge.tables.delimited import DelimitedTable

MAX_ROWS = 2_000_000

_UID = re.compile(r"[0-9]+(\.[0-9]+){2,}")
_SHIFTED_COLUMNS = (
    "The row has more or fewer cells than the header, so its columns may have shifted."
)


class ExportRow(NamedTuple):
    """``label`` is a sentence if the row is rejected.

    ``unusable_breast_of`` names the study if the row gives one breast's density in an unusable way.
    """

    number: int
    accession: str | None
    label: Label | str
    side: Laterality | None = None
    unusable_breast_of: str | None = None


class _Cells(NamedTuple):
    number: str
    uid: str
    value: str
    other_breast: str
    laterality: str
    assessment: str
    race: str
    status: str
    source: str
    patient_id: str
    birth_date: str
    study_date: str


_NumberedRow = tuple[int, _Cells | None]


def read_rows(
    table: DelimitedTable,
    values: Sequence[str],
    layout: ExportLayout,
    on_row: Callable[[int], None],
) -> Iterator[ExportRow]:
    """Parse the rows. ``values`` names the density or report column, or one for each breast."""
    rows = _limit_rows(_cells(table, values, layout), on_row)
    has_reports = values[0] == "report"
    categories = CategoryReader(table, () if has_reports else values, layout)
    if has_reports:
        read_report = _report_reader(layout)
        rows = _join_report_lines(rows)
    race_of, side_of = lru_cache(1024)(parse_race), lru_cache(1024)(parse_side)
    rejection_of = lru_cache(1024)(lambda status, source: _rejection_reason(status, source, layout))
    for row, cells in rows:
        if cells is None:
            yield ExportRow(row, None, _SHIFTED_COLUMNS)
            continue
        accession, side = (
            accessions.strip_spreadsheet_quoting(cells.number),
            side_of(cells.laterality[:64]),
        )
        uid = cells.uid if len(cells.uid) <= 64 and _UID.fullmatch(cells.uid) else None
        fault, densities = accessions.accession_fault(accession), (cells.value, cells.other_breast)
        if len(cells.value) > MAX_CHARACTERS:
            yield ExportRow(
                row, accession, f"The text is longer than {MAX_CHARACTERS:,} characters."
            )
            continue
        if has_reports:
            parsed, unparsed = read_report(cells.value)
        else:
            parsed, unparsed = categories.read(row, densities, cells.assessment), []
        if fault and not uid:
            is_bad_uid = cells.uid and not accession
            yield ExportRow(row, None, "The study UID is not one." if is_bad_uid else fault)
            continue
        label = Label(
            parsed.density,
            LabelSource.EXPORT,
            None if fault else accession,
            uid,
            edition=parsed.edition,
            race=race_of(cells.race),
            loose=not (fault or (accession.isdecimal() and accession.startswith("0"))),
        )
        if layout.identify and (parsed.density or unparsed):
            label = patients.with_patient(label, cells[-3:], layout.identify, layout.date_order)
        rejection = rejection_of(cells.status[:64], cells.source[:64])
        if parsed.density and not rejection:
            yield ExportRow(row, accession, label, side)
            continue
        if parsed.reason and unparsed and not rejection:
            layout.on_abstention(label, parsed.reason, unparsed)
        is_given = not (parsed.states_no_category if has_reports else all(map(is_blank, densities)))
        unusable_breast_of = (uid or accession) if side and is_given else None
        reason = rejection or _no_density_reason(
            parsed, is_report=has_reports, is_filled=any(densities)
        )
        yield ExportRow(row, accession, reason, side, unusable_breast_of)
    categories.finish()


def _cells(
    table: DelimitedTable, values: Sequence[str], layout: ExportLayout
) -> Iterator[_NumberedRow]:
    race = "race" if "race" in table.headings else "ethnicity"
    optional = ("laterality", "assessment", *patients.PATIENT_COLUMNS)
    table.prefer_first("status", "source", *optional)
    table.leave_out_ambiguous(*(each for each in optional if each not in layout.columns))
    names = (
        "accession_number",
        "study_instance_uid",
        values[0],
        values[1] if len(values) > 1 else "",
        "laterality",
        "assessment",
        race if layout.with_race else "",
        "status",
        "source",
        *(each if layout.identify else "" for each in patients.PATIENT_COLUMNS),
    )
    for row, cells in table.rows(*names, value=table.last_of(*values)):
        yield row, None if cells is None else _Cells(*cells)


def _limit_rows(
    rows: Iterable[_NumberedRow], on_row: Callable[[int], None]
) -> Iterator[_NumberedRow]:
    for count, row in enumerate(rows, 1):
        if count > MAX_ROWS:
            raise LimitError(f"The file has more than {MAX_ROWS:,} rows.", "Import it in parts.")
        on_row(count)
        yield row


def _join_report_lines(rows: Iterable[_NumberedRow]) -> Iterator[_NumberedRow]:
    """Join the rows of one report, since some systems export a row for each line."""
    first: _NumberedRow | None = None
    for row, cells in rows:
        if first and first[1] and cells and _continues(first[1], cells):
            if len(text := first[1].value) <= MAX_CHARACTERS:
                first = first[0], first[1]._replace(value=f"{text}\n{cells.value}")
            continue
        if first:
            yield first
        first = row, cells
    if first:
        yield first


def _continues(first: _Cells, line: _Cells) -> bool:
    """Whether a row continues a report. It may omit the patient, or have its own time."""
    if not any(first[:2]) or first[:2] != line[:2]:
        return False
    days = [patients.possible_dates(each.study_date[:64]) for each in (first, line)]
    return (
        (first.status, first.source) == (line.status, line.source)
        and line.patient_id in ("", first.patient_id)
        and line.laterality in ("", first.laterality)
        and days[1] in ((), days[0])
    )


def _rejection_reason(status: str, source: str, layout: ExportLayout) -> str | None:
    if is_unsigned_report(status, layout.statuses):
        return "The report is preliminary or cancelled."
    return Abstention.ALGORITHM.sentence if names_software(source) else None


def _no_density_reason(parsed: ParsedDensity, *, is_report: bool, is_filled: bool) -> str:
    if not is_filled:
        return f"The {'report' if is_report else 'density'} is empty."
    if parsed.reason and is_report:
        return parsed.reason.sentence
    if parsed.reason is Abstention.RANGE:
        return "The cell gives a range of categories."
    return "The density is not one of a, b, c and d."


def _report_reader(layout: ExportLayout) -> Callable[[str], tuple[ParsedDensity, list[str]]]:
    if (language := layout.language) is None:
        raise InputError(
            "The file holds reports, and their language is not declared.",
            "Add --language en, de, fr or es, or set labels.language.",
        )

    @lru_cache(1024)
    def read(text: str) -> tuple[ParsedDensity, list[str]]:
        parsed = parse_report(text, language, layout.phrases)
        return parsed, unparsed_sentences(text, language, parsed)

    return read
