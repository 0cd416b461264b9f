"""Find the wanted columns in a delimited text file, as a RIS or a spreadsheet saves it."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import TextIO

from birads.errors import InputError, LimitError

MAX_BYTES = 200 << 20
HEADER_WITHIN_ROWS = 50
_SEPARATORS = ",;\t|"


class NoHeaderError(InputError):
    """No row names the wanted columns."""


def read_columns(
    path: Path, columns: Mapping[str, Sequence[str]], encoding: str
) -> Iterator[tuple[int, list[str]]]:
    """Yield the row number, counted from 1 as a spreadsheet does, and the wanted cells.

    ``columns`` gives the accepted headings of each column, in which letter case, spaces and
    punctuation do not count. Rows above the header, empty rows and repeated headers are skipped.
    """
    if path.stat().st_size > MAX_BYTES:
        raise LimitError(f"The file is larger than {MAX_BYTES >> 20} MB.", "Import it in parts.")
    headings = {name: {_plain(each) for each in accepted} for name, accepted in columns.items()}
    try:
        with path.open(encoding=encoding, newline="") as file:
            separator, header_row, header = _find_header(file, headings)
            positions = [_position(header, name, accepted) for name, accepted in headings.items()]
            file.seek(0)
            for number, row in enumerate(_rows(file, separator, strict=True), 1):
                if number > header_row and row != header and any(cell.strip() for cell in row):
                    yield number, [row[at].strip() if at < len(row) else "" for at in positions]
    except UnicodeError:
        raise InputError(
            f"The file is not text in the encoding {encoding}.",
            "Save it as CSV UTF-8, or name its encoding, as in --encoding cp1252 or utf-16.",
        ) from None
    except LookupError:
        raise InputError("That text encoding is unknown.", "Try cp1252 or utf-16.") from None
    except csv.Error as error:
        raise InputError(
            f"The file is not valid CSV ({error}).",
            "Look for a quotation mark that is not closed, or export it again.",
        ) from None


def _rows(file: TextIO, separator: str, strict: bool) -> Iterator[list[str]]:
    return csv.reader(file, delimiter=separator, skipinitialspace=True, strict=strict)


def _find_header(file: TextIO, headings: Mapping[str, set[str]]) -> tuple[str, int, list[str]]:
    for separator in _SEPARATORS:
        file.seek(0)
        for number, row in enumerate(islice(_rows(file, separator, False), HEADER_WITHIN_ROWS), 1):
            # "accession;;" is a heading under semicolons, and not under commas.
            cells = {_plain(cell) for cell in row if not cell.endswith(tuple(_SEPARATORS))}
            if all(accepted & cells for accepted in headings.values()):
                return separator, number, row
    raise NoHeaderError(
        f"None of the first {HEADER_WITHIN_ROWS} rows is a header with the columns "
        f"{' and '.join(headings)}.",
        f"Add the header row {','.join(headings)}, or rename the columns.",
    )


def _position(header: list[str], name: str, accepted: set[str]) -> int:
    positions = [at for at, cell in enumerate(header) if _plain(cell) in accepted]
    if len(positions) > 1:
        raise InputError(
            f"Columns {positions[0] + 1} and {positions[1] + 1} could both be {name}.",
            "Remove or rename one of them.",
        )
    return positions[0]


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())
