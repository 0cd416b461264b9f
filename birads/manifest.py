"""The manifest, which says what a model bundle is and pins its files."""

import hashlib
import json
from datetime import UTC, datetime
from typing import Annotated, Any, Final, Literal, Self

from pydantic import Field, ValidationError, model_validator

from birads.errors import InputError, describe_validation_error
from birads.frozen_model import FrozenModel
from birads.header import ImageSource

FORMAT = 3
MAX_DEVICE_HEADS = 20
MANIFEST = "manifest.json"
SIGNATURE = "manifest.sig"
GRAPH: Final = "model.onnx"
WEIGHTS: Final = "weights.safetensors"
BUNDLE_FILES = (MANIFEST, SIGNATURE, GRAPH, WEIGHTS)

ModelId = Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]

GRAPH_INPUT = "images"
GRAPH_SCORES = "scores"
GRAPH_FEATURES = "features"

_RESEARCH = "Research software, not a cleared medical device. Not for clinical decisions."
_PHANTOMS = "This model was trained on synthetic phantoms and says nothing about real breasts."
_COPY_AGAIN = "Copy the bundle again from the coordinator."

Share = Annotated[float, Field(ge=0, le=1)]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class PreprocessingRecipe(FrozenModel):
    """A named, versioned way from a rendered picture to a model's input."""

    name: Literal["breast-crop", "breast-equalised", "whole", "whole-equalised", "colour"] = (
        "breast-crop"
    )
    """The [preprocessing](../methods.md#preprocessing)."""
    version: Literal[1, 2] = 1
    """Version 2 leaves bright edges of the picture out of the breast."""
    height: int = Field(288, ge=28, le=1024)
    """The input's height, up to 1,024, [as the architecture takes
    it](../methods.md#architectures)."""
    width: int = Field(160, ge=28, le=1024)
    """Likewise, its width."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one model input."""
        return (self.height, self.width, 3) if self.name == "colour" else (self.height, self.width)


class Calibration(FrozenModel):
    """Turns a score s into P(category > k) = sigmoid((s - cut_points[k]) / temperature)."""

    cut_points: tuple[float, float, float]
    temperature: float = Field(gt=0)

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if list(self.cut_points) != sorted(self.cut_points):
            raise ValueError("cut points must ascend")
        return self


class DenseThreshold(FrozenModel):
    """The decision between b and c: dense if the probability of c or d is above ``threshold``.

    A study is borderline while its odds are within a factor of ``borderline_odds`` of that.
    """

    threshold: float = Field(0.5, gt=0, lt=1)
    borderline_odds: float = Field(1.5, ge=1)


class LocalHead(FrozenModel):
    """Adds ``weights`` · features + ``bias`` to the graph's score, with its own calibration."""

    weights: tuple[float, ...]
    bias: float
    calibration: Calibration


class LocalHeads(FrozenModel):
    """A site's own heads: one for each of ``devices``, and ``default`` for all others.

    ``patients`` counts the labelled patients behind them. An adaptation names its ``site``.
    With ``by_kind``, the keys of ``devices`` are the names of image sources, so a device's head
    serves one kind of image. Without it, a device's head serves all kinds.
    """

    site: str = ""
    origin: Literal["job", "adaptation"]
    patients: int = Field(ge=0)
    default: LocalHead
    devices: dict[str, LocalHead] = Field(default_factory=dict, max_length=MAX_DEVICE_HEADS)
    by_kind: bool = Field(default=False, exclude_if=lambda by_kind: not by_kind)

    def for_source(self, source: ImageSource | None) -> LocalHead:
        if source is None:
            return self.default
        return self.devices.get(source.name if self.by_kind else source.device, self.default)


class TrainingProvenance(FrozenModel):
    """Where the model came from. Training has not changed its last ``frozen_features``.

    ``mix`` has each category's share of the federation's studies.
    """

    job: dict[str, Any]
    round: int
    validation_loss: float | None
    patients: dict[str, int]
    phantoms: bool
    feature_mean: tuple[float, ...]
    feature_deviation: tuple[float, ...]
    frozen_features: int | None = Field(None, ge=0, exclude_if=lambda count: count is None)
    mix: tuple[Share, Share, Share, Share] | None = Field(None, exclude_if=lambda mix: mix is None)


class Manifest(FrozenModel):
    """``id`` is a hash of everything else here, and so of the bundle's files too.

    ``calibration`` is that of the graph's own score. Format 2 adds version 2 of the recipes,
    ``dense_line``, ``local_heads``, ``training.frozen_features`` and ``training.mix``.
    Format 3 adds ``local_heads.by_kind``.
    """

    format: Literal[1, 2, 3] = 1
    id: ModelId
    parent: str | None = None
    created_at: datetime
    architecture: str
    recipe: PreprocessingRecipe
    calibration: Calibration
    notice: str
    files: dict[Literal["model.onnx", "weights.safetensors"], Sha256] = Field(min_length=2)
    training: TrainingProvenance
    dense_line: DenseThreshold = Field(
        DenseThreshold(), exclude_if=lambda line: line == DenseThreshold()
    )
    local_heads: LocalHeads | None = Field(None, exclude_if=lambda heads: heads is None)

    @property
    def is_adapted(self) -> bool:
        """Whether its heads were fitted to all of a site's labels, including test patients'."""
        return self.local_heads is not None and self.local_heads.origin == "adaptation"

    def calibration_for(self, source: ImageSource | None) -> Calibration:
        heads = self.local_heads
        return heads.for_source(source).calibration if heads else self.calibration

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        if heads := self.local_heads:
            widths = {len(each.weights) for each in (heads.default, *heads.devices.values())}
            if widths != {len(self.training.feature_mean)}:
                raise ValueError("a local head needs one weight for each feature")
        return self

    @classmethod
    def seal(cls, **fields: Any) -> Self:
        """Make a manifest in the oldest format that can hold it, and compute its id."""
        draft = cls(
            id="0" * 16, notice=intended_use_notice(phantoms=fields["training"].phantoms), **fields
        )
        is_format_2 = (
            draft.recipe.version > 1
            or draft.dense_line != DenseThreshold()
            or draft.local_heads is not None
            or (draft.training.frozen_features, draft.training.mix) != (None, None)
        )
        is_format_3 = draft.local_heads is not None and draft.local_heads.by_kind
        draft = draft.model_copy(update={"format": 3 if is_format_3 else 2 if is_format_2 else 1})
        return draft.model_copy(update={"id": _manifest_id(draft.model_dump(mode="json"))})

    def child(self, **changes: Any) -> Self:
        """Return a manifest with the same graph, these changes, and this one as its parent."""
        fields = {name: value for name, value in self if name not in ("id", "notice")}
        now = datetime.now(UTC).replace(microsecond=0)
        return self.seal(**fields | {"parent": self.id, "created_at": now} | changes)

    @classmethod
    def parse(cls, data: bytes) -> Self:
        try:
            raw = json.loads(data)
            if raw["format"] > FORMAT:
                raise InputError("The bundle comes from a newer Densa.", "Upgrade Densa first.")
            manifest = cls.model_validate(raw)
        except ValidationError as error:
            raise InputError(
                f"The manifest is invalid ({describe_validation_error(error)}).", _COPY_AGAIN
            ) from None
        except (ValueError, KeyError, TypeError, RecursionError):
            raise InputError(f"{MANIFEST} is not a Densa manifest.", _COPY_AGAIN) from None
        if manifest.id != _manifest_id(raw):
            raise InputError("The manifest was changed after it was made.", _COPY_AGAIN)
        return manifest


def intended_use_notice(*, phantoms: bool = False) -> str:
    """Return the notice that goes with every result."""
    return f"{_PHANTOMS} {_RESEARCH}" if phantoms else _RESEARCH


def _manifest_id(raw: dict[str, Any]) -> str:
    content = {key: value for key, value in raw.items() if key != "id"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
