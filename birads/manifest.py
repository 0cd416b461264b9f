"""The manifest, which says what a model bundle is and pins its files."""

import hashlib
import json
from datetime import datetime
from typing import Annotated, Any, Final, Literal, Self

from pydantic import Field, ValidationError, model_validator

from birads.errors import InputError, explain
from birads.value import Value

FORMAT = 1
MANIFEST = "manifest.json"
SIGNATURE = "manifest.sig"
GRAPH = "model.onnx"
WEIGHTS: Final = "weights.safetensors"
BUNDLE_FILES = (MANIFEST, SIGNATURE, GRAPH, WEIGHTS)

GRAPH_INPUT = "images"
GRAPH_SCORES = "scores"
GRAPH_FEATURES = "features"

_RESEARCH = "Research software, not a cleared medical device. Not for clinical decisions."
_PHANTOMS = "This model was trained on synthetic phantoms and says nothing about real breasts."
_COPY_AGAIN = "Copy the bundle again from the coordinator."

Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class Recipe(Value):
    """A named, versioned way from a rendered picture to a model's input."""

    name: Literal["breast-crop", "breast-equalised", "whole", "whole-equalised", "colour"] = (
        "breast-crop"
    )
    """The [preprocessing](../methods.md#preprocessing)."""
    version: Literal[1] = 1
    """Of the recipe."""
    height: int = Field(288, ge=28, le=1024)
    """The input's height, up to 1,024, [as the architecture takes
    it](../methods.md#architectures)."""
    width: int = Field(160, ge=28, le=1024)
    """Likewise, its width."""

    @property
    def shape(self) -> tuple[int, ...]:
        """That of one input."""
        return (self.height, self.width, 3) if self.name == "colour" else (self.height, self.width)


class Calibration(Value):
    """Turns a score s into P(category > k) = sigmoid((s - cut_points[k]) / temperature)."""

    cut_points: tuple[float, float, float]
    temperature: float = Field(gt=0)

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if list(self.cut_points) != sorted(self.cut_points):
            raise ValueError("cut points must ascend")
        return self


class Training(Value):
    """Where the model came from."""

    job: dict[str, Any]
    round: int
    validation_loss: float | None
    patients: dict[str, int]
    phantoms: bool
    feature_mean: tuple[float, ...]
    feature_deviation: tuple[float, ...]


class Manifest(Value):
    """``id`` is a hash of everything else here, and so of the bundle's files too."""

    format: Literal[1] = 1
    id: str = Field(pattern=r"^[0-9a-f]{16}$")
    parent: str | None = None
    created_at: datetime
    architecture: str
    recipe: Recipe
    calibration: Calibration
    notice: str
    files: dict[Literal["model.onnx", "weights.safetensors"], Sha256] = Field(min_length=2)
    training: Training

    @classmethod
    def seal(cls, **fields: Any) -> Self:
        """Make a manifest, with the id that follows from its fields."""
        draft = cls(id="0" * 16, notice=notice(fields["training"].phantoms), **fields)
        return draft.model_copy(update={"id": _identify(draft.model_dump(mode="json"))})

    @classmethod
    def parse(cls, data: bytes) -> Self:
        try:
            raw = json.loads(data)
            if raw["format"] > FORMAT:
                raise InputError("The bundle comes from a newer Densa.", "Upgrade Densa first.")
            manifest = cls.model_validate(raw)
        except ValidationError as error:
            raise InputError(f"The manifest is invalid ({explain(error)}).", _COPY_AGAIN) from None
        except (ValueError, KeyError, TypeError, RecursionError):
            raise InputError(f"{MANIFEST} is not a Densa manifest.", _COPY_AGAIN) from None
        if manifest.id != _identify(raw):
            raise InputError("The manifest was changed after it was made.", _COPY_AGAIN)
        return manifest


def notice(phantoms: bool = False) -> str:
    """The words that go with every result."""
    return f"{_PHANTOMS} {_RESEARCH}" if phantoms else _RESEARCH


def _identify(raw: dict[str, Any]) -> str:
    content = {key: value for key, value in raw.items() if key != "id"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
