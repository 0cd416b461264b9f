"""Counts with their nouns, and lists of names, for messages."""

from collections.abc import Iterable, Sequence


def count_of(count: int, singular: str, plural: str | None = None) -> str:
    """Return "1 patient" or "2,000 patients". Give ``plural`` unless it just adds an s."""
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def join_names(names: Iterable[str]) -> str:
    """Return "north", "north and south" or "east, north and south"."""
    *others, last = [*names] or [""]
    return f"{', '.join(others)} and {last}" if others else last


def first_few(items: Sequence[object], shown: int = 5) -> str:
    return ", ".join(map(str, items[:shown])) + (", ..." if len(items) > shown else "")
