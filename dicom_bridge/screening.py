"""Which images count: standard 2D screening views for presentation, judged by the header."""

from collections.abc import Callable

from pydicom import uid

from birads.header import Acquisition
from birads.reasons import Reason

_FOR_PRESENTATION = uid.DigitalMammographyXRayImageStorageForPresentation
_FOR_PROCESSING = uid.DigitalMammographyXRayImageStorageForProcessing
_TOMOSYNTHESIS = {
    uid.BreastTomosynthesisImageStorage,
    uid.BreastProjectionXRayImageStorageForPresentation,
    uid.BreastProjectionXRayImageStorageForProcessing,
}
_CONTRAST = (
    "PRE_CONTRAST",
    "POST_CONTRAST",
    "SUBTRACTION",
    "ADDITION",
    "LOW_ENERGY",
    "HIGH_ENERGY",
)
_BIOPSY = ("STEREO", "PREFIRE", "POSTFIRE", "POSTBIOPSY", "POSTMARKER", "TOMO_SCOUT")


def _typed(image: Acquisition, prefixes: tuple[str, ...]) -> bool:
    return any(value.startswith(prefixes) for value in image.image_type)


# The first rule that holds gives the reason, so the more telling rules come first.
_RULES: tuple[tuple[Reason, Callable[[Acquisition], bool]], ...] = (
    (Reason.QUALITY_CONTROL, lambda a: a.quality_control or a.view == "FLATFIELD"),
    (Reason.BIOPSY, lambda a: _typed(a, _BIOPSY)),
    (Reason.SYNTHETIC_2D, lambda a: a.synthetic_2d),
    (Reason.TOMOSYNTHESIS, lambda a: a.sop_class_uid in _TOMOSYNTHESIS or _typed(a, ("TOMO",))),
    (Reason.FOR_PROCESSING, lambda a: a.sop_class_uid == _FOR_PROCESSING),
    (Reason.NOT_A_MAMMOGRAM, lambda a: a.sop_class_uid != _FOR_PRESENTATION),
    (Reason.FOR_PROCESSING, lambda a: a.intent == "FOR PROCESSING"),
    (Reason.TOMOSYNTHESIS, lambda a: a.frames > 1),
    (Reason.CONTRAST, lambda a: _typed(a, _CONTRAST)),
    (Reason.SPECIMEN, lambda a: a.view == "SPECIMEN"),
    (Reason.MALE_PATIENT, lambda a: a.sex == "M"),
    (Reason.SPOT_OR_MAGNIFIED, lambda a: bool({"SPOT", "MAGNIFICATION"} & {*a.view_modifiers})),
    (Reason.IMPLANT, lambda a: a.implant and "IMPLANT_DISPLACED" not in a.view_modifiers),
    (Reason.PARTIAL_VIEW, lambda a: a.partial_view),
    (Reason.NON_STANDARD_VIEW, lambda a: a.view not in ("CC", "MLO")),
    (Reason.NON_STANDARD_VIEW, lambda a: bool({*a.view_modifiers} - {"IMPLANT_DISPLACED"})),
    (Reason.UNKNOWN_LATERALITY, lambda a: a.laterality is None),
)


def screen(image: Acquisition) -> Reason | None:
    """Return why an image is set aside, or None if it counts."""
    return next((reason for reason, holds in _RULES if holds(image)), None)
