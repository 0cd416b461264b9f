"""Dates as DICOM states them."""

import re
from datetime import date


def parse_date(value: str | None) -> date | None:
    """A DICOM date, also in the dotted form of older devices. None if it is not one."""
    match = re.fullmatch(r"(\d{4})[.-]?(\d\d)[.-]?(\d\d)", value or "", re.ASCII)
    try:
        return date(*map(int, match.groups())) if match else None
    except ValueError:
        return None
