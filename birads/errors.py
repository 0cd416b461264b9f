"""The errors that Densa shows to people. None of them carries patient data."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError

_PLAIN_MESSAGES = {
    "extra_forbidden": "unknown key",
    "tuple_type": 'give a list, as in ["one", "two"] or [1, 2]',
    "dict_type": "give a table, under a heading in square brackets",
}


class DensaError(Exception):
    """Something failed, and ``remedy`` says what to do about it."""

    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(problem, remedy)
        self.problem = problem
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.problem} {self.remedy}"


class InputError(DensaError):
    """A file, setting or request is not what it has to be."""


class LimitError(InputError):
    """An input is past its stated limit."""


class NotFoundError(DensaError):
    """What was asked for does not exist."""


class GoneError(DensaError):
    """What was asked for is no longer valid, and never will be again."""


class RefusedError(DensaError):
    """A credential, policy or safety rule forbids the action."""


class ConflictError(RefusedError):
    """The action does not fit the present state of what it is about."""


def newer_format_error(what: str) -> RefusedError:
    return RefusedError(f"{what} was written by a newer Densa, and is untouched.", "Upgrade Densa.")


def describe_validation_error(error: "ValidationError") -> str:
    """Name the fields that failed validation, without repeating their values."""
    faults = []
    for fault in error.errors(include_input=False)[:5]:
        text = _PLAIN_MESSAGES.get(fault["type"], fault["msg"])
        text = text.removeprefix("Value error, ").rstrip(".")
        place = ".".join(str(part)[:60] for part in fault["loc"])
        faults.append(f"{place}: {text}" if place else text)
    return "; ".join(faults)
