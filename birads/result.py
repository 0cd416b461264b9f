"""The answer for one study, as REST, the command line and the Python API give it."""

from collections.abc import Iterable
from datetime import date
from typing import Literal

from pydantic import Field

from birads.density import Density
from birads.frozen_model import FrozenModel
from birads.header import ImageKind, Laterality
from birads.manifest import intended_use_notice as standard_notice
from birads.reasons import Reason

Probabilities = dict[Density, float]
ImageWarning = Literal[
    "no_window", "lossy_compression", "signed_pixels", "unvalidated_device", "unvalidated_kind"
]

_SCORE = "From 0 (a) to 3 (d). Rounding it gives the category. It is not a percentage."


class ImageResult(FrozenModel):
    """One image of the study, used or not."""

    sop_instance_uid: str | None = None
    laterality: Laterality | None = None
    view: str | None = None
    kind: ImageKind | None = Field(None, description="Null for what is not a 2D mammogram.")
    used: bool = False
    reason: Reason | None = None
    detail: str | None = Field(None, description="The reason as a sentence.")
    warnings: tuple[ImageWarning, ...] = ()
    probabilities: Probabilities | None = None


class BreastResult(FrozenModel):
    """The mean of one breast's images."""

    density: Density
    score: float | None = Field(None, ge=0, le=3, description=_SCORE)
    probabilities: Probabilities


class ModelReference(FrozenModel):
    """The model that scored the study, and what ran it."""

    id: str
    backend: str


class Result(FrozenModel):
    """The density of a study, or the reason why there is none."""

    study_instance_uid: str | None
    accession_number: str | None = None
    study_date: date | None = None
    revision: int = Field(1, description="Counts a stored study's results. 0 before the first.")
    status: Literal["assessed", "pending", "not_assessed"]
    reason: Reason | None = None
    detail: str | None = Field(None, description="The reason as a sentence, with the remedy.")
    density: Density | None = None
    score: float | None = Field(None, ge=0, le=3, description=f"The denser breast's. {_SCORE}")
    dense: bool | None = None
    borderline: bool | None = Field(
        None, description="The study lies near a boundary between two categories."
    )
    probabilities: Probabilities | None = None
    description: str | None = Field(None, description="The sentence for the report.")
    breasts: dict[Literal["left", "right"], BreastResult] = Field(
        default_factory=dict, description="A breast with no usable image is absent."
    )
    images: tuple[ImageResult, ...] = ()
    model: ModelReference | None = None
    few_views: bool | None = Field(
        None, description="It rests on fewer than four views, so its probabilities are wider."
    )
    forced_model: bool | None = Field(
        None, description="The model was promoted by force, without passing the site's checks."
    )
    unvalidated_device: bool | None = Field(
        None, description="The site has not validated the model on a device of the images used."
    )
    unvalidated_kind: bool | None = Field(
        None, description="The site has not validated the model on a kind of the images used."
    )
    notice: str = standard_notice()


def count_views(images: Iterable[ImageResult]) -> int:
    """Count the views that were used. A view that was repeated counts once."""
    return len({(image.laterality, image.view) for image in images if image.used})


def study_advice(result: Result) -> str | None:
    """What a result without a usable image says beyond the reasons of its images."""
    reason = Reason.NO_USABLE_IMAGE
    return result.detail if result.reason is reason and result.detail != reason.sentence else None


def kinds_used(images: Iterable[ImageResult]) -> list[ImageKind]:
    return sorted({image.kind for image in images if image.used and image.kind})
