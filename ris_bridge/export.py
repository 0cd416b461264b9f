"""Read an export of densities by accession number. A wrong label is worse than none."""

from dataclasses import dataclass
from pathlib import Path

from birads.density import Density
from birads.errors import InputError, LimitError
from ris_bridge.accessions import HEADINGS, accession_fault
from ris_bridge.categories import is_assessment, is_numeral, parse_category
from ris_bridge.table import read_columns

MAX_ROWS = 2_000_000
DEFAULT_ENCODING = "utf-8-sig"

_COLUMNS = {
    "accession_number": HEADINGS,
    "density": (
        "density",
        "breast density",
        "density category",
        "breast composition",
        "birads density",
        "acr density",
        "tissue density",
    ),
}


@dataclass(frozen=True)
class Rejection:
    """The reason never quotes the row, which may hold patient data."""

    row: int
    reason: str


@dataclass(frozen=True)
class Export:
    labels: dict[str, Density]
    rejected: list[Rejection]


def read_export(path: Path, encoding: str = DEFAULT_ENCODING) -> Export:
    labels: dict[str, Density] = {}
    rows_of: dict[str, list[int]] = {}
    conflicting: set[str] = set()
    rejected: list[Rejection] = []
    assessment_row, has_numerals = None, False
    for count, (row, (accession, cell)) in enumerate(read_columns(path, _COLUMNS, encoding), 1):
        if count > MAX_ROWS:
            raise LimitError(f"The file has more than {MAX_ROWS:,} rows.", "Import it in parts.")
        density = parse_category(cell)
        if density is None and is_assessment(cell):
            assessment_row = assessment_row or row
        if fault := accession_fault(accession):
            rejected.append(Rejection(row, fault))
        elif density is None:
            fault = "is not one of a, b, c and d" if cell else "is empty"
            rejected.append(Rejection(row, f"The density {fault}."))
        else:
            has_numerals = has_numerals or is_numeral(cell)
            rows_of.setdefault(accession, []).append(row)
            if labels.setdefault(accession, density) != density:
                conflicting.add(accession)
    if assessment_row and has_numerals:
        raise InputError(
            f"The density column seems to hold BI-RADS assessments (0 to 6): row {assessment_row} "
            "has a value that no density has. Nothing was imported.",
            "Export the breast composition (a to d, or 1 to 4), or remove such rows if it is that.",
        )
    for accession in conflicting:
        del labels[accession]
        fault = "Another row gives this accession number another density."
        rejected += [Rejection(row, fault) for row in rows_of[accession]]
    return Export(labels, sorted(rejected, key=lambda rejection: rejection.row))
