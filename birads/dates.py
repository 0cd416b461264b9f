"""Parse DICOM dates, and read the host's time."""

import re
import time
from datetime import date, datetime
from typing import Literal

DateOrder = Literal["day-first", "month-first"]
"""How a date such as 01/02/2025 is to be read."""


def parse_date(value: str | None) -> date | None:
    """Parse a DICOM date, also in the dotted form of older devices. Return None if invalid."""
    match = re.fullmatch(r"(\d{4})[.-]?(\d\d)[.-]?(\d\d)", value or "", re.ASCII)
    try:
        return date(*map(int, match.groups())) if match else None
    except ValueError:
        return None


def format_local_time(moment: str | None) -> str:
    """Format a stored timestamp in the host's time zone."""
    return f"{datetime.fromisoformat(moment).astimezone():%Y-%m-%d %H:%M}" if moment else ""


def booted_at() -> float:
    """Return the boot time by the wall clock.

    It changes when the clock is set, but not when the host is suspended.
    """
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
