"""What a job needs of the network between it and the sites."""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import Protocol

from federation.protocol import Parcel


class Silence(StrEnum):
    """Why no reply came."""

    LOST = "it went offline, or its reply was damaged"
    LATE = "it did not answer within the job's round_seconds"


class Sites(Protocol):
    def enrolled(self) -> list[str]: ...

    def online(self) -> list[str]: ...

    def ask(
        self, sites: Sequence[str], task: Parcel, seconds: float
    ) -> Iterator[tuple[str, Parcel | Silence]]:
        """Send each site the task, and yield exactly one outcome for each, as they come."""
