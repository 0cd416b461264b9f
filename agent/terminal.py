"""Terminal output. Text from files is never interpreted as markup or as a control sequence."""

import sys
import time
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, TypeVar

from runtime.progress import report_progress

Item = TypeVar("Item")


def printable_text(value: object) -> str:
    text = "-" if value is None else str(value)
    return "".join(each if each.isprintable() else "?" for each in text)


def say(text: str) -> None:
    print(printable_text(text), flush=True)


def warn(text: str) -> None:
    print(printable_text(text), file=sys.stderr, flush=True)


def note(text: str, *, as_json: bool) -> None:
    """Print a line for people. With --json it goes to standard error, to keep the JSON valid."""
    if as_json:
        warn(text)
    else:
        say(text)


def print_json(value: Any) -> None:
    from pydantic_core import to_json

    print(to_json(value, indent=2, ensure_ascii=True).decode(), flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print each row on one line, however narrow the terminal, so that UIDs can be copied."""
    lines = [header, *rows] if header else rows
    cells = [[printable_text(cell) for cell in line] for line in lines]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def progress_bar(items: Iterable[Item], description: str, total: int) -> Iterable[Item]:
    """Show a progress bar while iterating, if standard error is a terminal."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import track

    hidden = not sys.stderr.isatty()
    console = Console(stderr=True)
    shown = track(
        items, escape(description), total, console=console, transient=True, disable=hidden
    )
    for done, item in enumerate(shown):
        report_progress(description, done, total)
        yield item


class ProgressCounter:
    """Report progress without a known total, as one line every two seconds."""

    def __init__(self, unit: str) -> None:
        self._unit = unit
        self._next_report_at = time.monotonic() + 1

    def tick(self, verb: str, count: int) -> None:
        if count % 100 == 0:
            report_progress(f"{verb} {self._unit}", count)
        if count % 100 == 0 and time.monotonic() > self._next_report_at:
            warn(f"{verb} {count:,} {self._unit} ...")
            self._next_report_at = time.monotonic() + 2


def format_bytes(count: int) -> str:
    from rich.filesize import decimal

    return decimal(count)


def format_kappa(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.2f}"


def format_percent(share: float | None) -> str:
    return "undefined" if share is None else f"{share:.0%}"


def format_timestamp(timestamp: str) -> str:
    """Convert an ISO 8601 timestamp to local time, to the second."""
    return f"{datetime.fromisoformat(timestamp).astimezone():%Y-%m-%d %H:%M:%S}"
