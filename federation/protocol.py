"""What the coordinator and a site say to each other: a JSON header and named arrays."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, Self, TypeVar

import safetensors.numpy
from pydantic import Field, ValidationError, model_validator

from birads.errors import InputError, explain
from birads.split import Split
from birads.value import Value
from federation.arrays import Arrays
from federation.job import Job

MAX_HEADER_BYTES = 64 << 10
MAX_ARRAY_BYTES = 1 << 30

CONNECTED = "connected"
"""The state of a connection on which nothing is wrong."""

_SAME_RELEASE = "Check that the site and the coordinator run the same release of Densa."


class Output(StrEnum):
    """Everything that a site can send in a job."""

    FEATURE_SUMS = "feature_sums"
    WEIGHTS = "weights"
    LOSS = "loss"
    HISTOGRAM = "histogram"
    RECEIPT = "receipt"
    REFUSAL = "refusal"


class Refusal(StrEnum):
    """Why a site did not do a task. It sends this code, never an error's text."""

    TOO_FEW_PATIENTS = "too_few_patients"
    INVALID_TASK = "invalid_task"
    BUNDLE_REFUSED = "bundle_refused"
    FAILED = "failed"


# No output is ever computed from test patients.
_SPLITS: dict[Output, tuple[Split | None, ...]] = {
    Output.FEATURE_SUMS: (Split.TRAIN,),
    Output.WEIGHTS: (Split.TRAIN,),
    Output.LOSS: (Split.VALIDATION,),
    Output.HISTOGRAM: (Split.TRAIN, Split.VALIDATION),
    Output.RECEIPT: (None,),
}


class Task(Value):
    """A request for one output. Its arrays are a model's weights, or for a receipt a bundle."""

    format: Literal[1] = 1
    job_id: str = Field(pattern=r"^[0-9a-f]{12}$")
    job: Job
    round: int = Field(ge=0, le=1000)
    wants: Output
    split: Split | None = None

    @model_validator(mode="after")
    def _permitted(self) -> Self:
        if self.split not in _SPLITS.get(self.wants, ()):
            raise ValueError("that output is not computed from that split")
        return self


class Reply(Value):
    """``patients`` counts those behind the output, and is its weight in the aggregate."""

    format: Literal[1] = 1
    output: Output
    patients: int = Field(0, ge=0, le=10_000_000)
    phantoms: bool = False
    loss: float | None = Field(None, ge=0, le=1e12)
    refusal: Refusal | None = None


Header = TypeVar("Header", Task, Reply)


@dataclass(frozen=True)
class Parcel:
    """A task or a reply as it travels."""

    header: bytes
    arrays: bytes

    @classmethod
    def pack(cls, header: Task | Reply, arrays: Arrays | None = None) -> "Parcel":
        return cls(header.model_dump_json().encode(), safetensors.numpy.save(arrays or {}))

    @property
    def size(self) -> int:
        return len(self.header) + len(self.arrays)

    def unpack(self, kind: type[Header]) -> tuple[Header, Arrays]:
        if len(self.header) > MAX_HEADER_BYTES or len(self.arrays) > MAX_ARRAY_BYTES:
            raise InputError("The message is too large.", _SAME_RELEASE)
        try:
            return kind.model_validate_json(self.header), safetensors.numpy.load(self.arrays)
        except ValidationError as error:
            raise InputError(f"The message is invalid ({explain(error)}).", _SAME_RELEASE) from None
        except (safetensors.SafetensorError, KeyError, ValueError):
            raise InputError("The message's arrays cannot be read.", _SAME_RELEASE) from None
