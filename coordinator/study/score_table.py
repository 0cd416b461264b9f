"""Rank a table of scores, with a row for each entry and a column for each metric."""

import re
from pathlib import Path

import numpy as np

from birads.errors import InputError, LimitError, NotFoundError
from coordinator.ranking import mean_ranks
from ris_bridge.tables.files import open_table

MAX_ENTRIES = 10_000
MAX_COLUMNS = 1000

_COLUMNS = {"entry": ("entry", "entrant", "team", "name", "model", "method", "job", "algorithm")}
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,2})?")


def rank_table(path: Path) -> dict[str, float]:
    """Each entry's mean rank, the best first. A higher score is better."""
    if not path.is_file():
        raise NotFoundError(f"There is no file {path}.", "Check the path.")
    scores: dict[str, list[float]] = {}
    with open_table(path, _COLUMNS, [("entry",)]) as table:
        table.prefer_first("entry")
        metrics = table.add_other_columns()
        if not 0 < len(metrics) <= MAX_COLUMNS:
            raise LimitError(
                f"The table has {len(metrics)} columns of scores.", f"Give 1 to {MAX_COLUMNS}."
            )
        for number, cells in table.rows("entry", *metrics, exact=True):
            if cells is None:
                raise InputError(
                    f"Row {number} has more cells than the header.",
                    "Put quotation marks around a decimal comma, or use a point.",
                )
            entry, *values = cells
            if not entry or entry in scores:
                raise InputError(
                    f"Row {number} has no entry's name, or that of an earlier row.",
                    "Give each row a name of its own.",
                )
            if len(scores) == MAX_ENTRIES:
                raise LimitError(f"The table has more than {MAX_ENTRIES:,} rows.", "Rank a part.")
            named = zip(values, metrics.values(), strict=True)
            scores[entry] = [_number(value, number, heading) for value, heading in named]
    if not scores:
        raise InputError("The table has no row under its header.", "Add one for each entry.")
    found = zip(scores, mean_ranks(np.array(list(scores.values()))).tolist(), strict=True)
    return dict(sorted(found, key=lambda pair: pair[1]))


def _number(cell: str, row: int, heading: str) -> float:
    text = cell.lower().replace("\N{MINUS SIGN}", "-")
    if not _NUMBER.fullmatch(bare := text.removesuffix("%").strip()) or len(bare) > 40:
        raise InputError(
            f"Row {row} has no number under {heading[:60]}.", "Fill it in, or remove that column."
        )
    return round(float(bare.replace(",", ".")) / (100 if text.endswith("%") else 1), 15)
