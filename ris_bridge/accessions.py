"""Accession numbers as people save them: in an export's column, or one to a line."""

import re
from collections.abc import Iterator
from pathlib import Path

from birads.errors import InputError, LimitError
from ris_bridge.table import NoHeaderError, read_columns

MAX_ACCESSION_LENGTH = 64
MAX_LISTED = 1_000_000
HEADINGS = ("accession number", "accession", "accession no", "accession num", "acc no")

_ROUNDED_BY_SPREADSHEET = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)


def read_accessions(path: Path, encoding: str) -> list[str]:
    """Each number once, in the file's order. A number that cannot be searched for is an error."""
    found: dict[str, None] = {}
    for row, accession in _cells(path, encoding):
        fault = accession_fault(accession)
        if re.search(r"[*?\\]", accession):
            fault = "PACS would read *, ? and \\ in an accession number as a pattern."
        if fault:
            raise InputError(f"Row {row}: {fault}", "Correct that row, or remove it.")
        found[accession] = None
        if len(found) > MAX_LISTED:
            raise LimitError(f"The file lists more than {MAX_LISTED:,} studies.", "Split it.")
    if not found:
        raise InputError("The file lists no accession number.", "Write one on each line.")
    return list(found)


def accession_fault(accession: str) -> str | None:
    if not accession:
        return "The accession number is empty."
    if len(accession) > MAX_ACCESSION_LENGTH or not accession.isprintable():
        return f"The accession number is not one line of up to {MAX_ACCESSION_LENGTH} characters."
    if _ROUNDED_BY_SPREADSHEET.fullmatch(accession):
        return (
            "A spreadsheet rounded the accession number to scientific notation. "
            "Export again, with that column as text."
        )
    return None


def _cells(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    try:
        rows = read_columns(path, {"accession_number": HEADINGS}, encoding)
        yield from ((row, cell) for row, (cell,) in rows if cell)
    except NoHeaderError:
        with path.open(encoding=encoding, errors="replace") as lines:
            for row, line in enumerate(lines, 1):
                cell = line.strip().rstrip(",;|").strip('" ')
                if re.search(r"[,;|\s\ufffd]", cell):
                    raise InputError(
                        f"Row {row} is not one accession number, and the file has no header.",
                        "Write one number on each line, or head their column accession_number.",
                    ) from None
                if cell:
                    yield row, cell
