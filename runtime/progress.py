"""Long work reports its progress here, without knowing whether anyone is listening."""

from collections.abc import Callable
from typing import NamedTuple


class Progress(NamedTuple):
    """``step`` says what is being done, without patient data. Either count may be unknown."""

    step: str
    done: int | None = None
    total: int | None = None


listeners: list[Callable[[Progress], None]] = []


def report_progress(step: str, done: int | None = None, total: int | None = None) -> None:
    for listener in listeners:
        listener(Progress(step, done, total))
