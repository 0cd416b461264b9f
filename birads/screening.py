"""Settings for which images are eligible besides standard digital mammograms."""

from typing import Annotated

from pydantic import Field

from birads.frozen_model import FrozenModel
from birads.header import ImageHeader, ImageKind
from birads.reasons import Reason

_Word = Annotated[str, Field(min_length=1, max_length=64)]


class EligibilitySettings(FrozenModel):
    synthetic_2d: bool = False
    """Admit [2D views made from tomosynthesis](../image-kinds.md). `densa init` writes `true`."""
    computed_radiography: bool = False
    """Admit images from storage plates."""
    film: bool = False
    """Admit scanned film."""
    image_types: tuple[_Word, ...] = Field((), max_length=64)
    """More third values of Image Type that mean a plain view."""
    test_patient_ids: tuple[_Word, ...] = Field((), max_length=64)
    """Patient IDs to set aside, with `*` and `?`, such as `["QC*"]`."""


DEFAULT_ELIGIBILITY = EligibilitySettings()

OVERRIDING_SETTINGS = {
    Reason.SYNTHETIC_2D: "screening.synthetic_2d",
    Reason.COMPUTED_RADIOGRAPHY: "screening.computed_radiography",
    Reason.FILM: "screening.film",
    Reason.UNKNOWN_IMAGE_TYPE: "screening.image_types",
    Reason.TEST_PATIENT: "screening.test_patient_ids",
}
"""For each reason that a site can override, the setting that does so."""

_WITHOUT_KIND = (Reason.TOMOSYNTHESIS, Reason.NOT_A_MAMMOGRAM, Reason.OWN_RESULT)


def reported_kind(header: ImageHeader | None, reason: Reason | None) -> ImageKind | None:
    """Return an image's kind, or None if it is not known to be a 2D mammogram."""
    if header is None or reason in _WITHOUT_KIND:
        return None
    is_unread = reason is not None and not header.acquisition.sop_class_uid
    return None if is_unread else header.acquisition.kind
