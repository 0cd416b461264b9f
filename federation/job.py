"""A job is data: an architecture, a starting point and numbers. It never carries code."""

import tomllib
from importlib import resources
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError

from birads.errors import InputError, LimitError, NotFoundError, explain
from birads.manifest import Recipe
from birads.value import Value
from enrollment.names import Name

MAX_BYTES = 64 << 10

Architecture = Literal["resnet18", "resnet50"]

_PRESETS = resources.files("federation") / "presets"


class FineTuning(Value):
    """What a site does in one FedAvg round."""

    epochs: int = Field(1, ge=1, le=100)
    batch_size: int = Field(16, ge=1, le=1024)
    learning_rate: float = Field(2e-5, gt=0, le=1)
    weight_decay: float = Field(0.01, ge=0, le=1)
    frozen_stages: int = Field(1, ge=0, le=4)
    augmentation: float = Field(1.0, ge=0, le=2)


class Job(Value):
    """Round 0 fits the head in closed form. ``rounds`` counts the FedAvg rounds after it."""

    format: Literal[1] = 1
    name: Name = "job"
    architecture: Architecture = "resnet18"
    stages: int = Field(3, ge=1, le=4)
    weights: Literal["imagenet", "random"] = "imagenet"
    seed: int = Field(0, ge=0, lt=2**31)
    ridge: float = Field(0.4, gt=0, le=1e6)
    rounds: int = Field(3, ge=0, le=1000)
    quorum: int | None = Field(None, ge=1)
    round_seconds: int = Field(3600, gt=0, le=7 * 24 * 3600)
    recipe: Recipe = Recipe()
    fine_tuning: FineTuning = FineTuning()


def presets() -> list[str]:
    return sorted(each.name.removesuffix(".toml") for each in _PRESETS.iterdir())


def load_job(name_or_path: str) -> Job:
    """Read a preset by its name, or else a TOML file."""
    if name_or_path in presets():
        return parse_job((_PRESETS / f"{name_or_path}.toml").read_bytes())
    path = Path(name_or_path)
    if not path.is_file():
        raise NotFoundError(
            f"{name_or_path} is neither a job file nor a preset.",
            f"Name a TOML file, or one of: {', '.join(presets())}.",
        )
    with path.open("rb") as file:
        return parse_job(file.read(MAX_BYTES + 1))


def parse_job(data: bytes) -> Job:
    if len(data) > MAX_BYTES:
        raise LimitError(f"The job file is larger than {MAX_BYTES >> 10} kB.", "Check the path.")
    try:
        return Job.model_validate(tomllib.loads(data.decode("utf-8-sig")))
    except ValidationError as error:
        raise InputError(
            f"The job is invalid ({explain(error)}).", "See the job keys in docs/federation.md."
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"The job file is not TOML ({error}).", "Correct it, and save it as UTF-8."
        ) from None
