"""Decide from the header whether an image is eligible: a standard 2D view for presentation."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from pydicom import uid

from birads.header import RESULT_MANUFACTURER, Acquisition, ImageHeader
from birads.reasons import Reason
from birads.screening import DEFAULT_ELIGIBILITY, EligibilitySettings
from birads.slices import TOMOSYNTHESIS_IMAGE_TYPES

_FOR_PRESENTATION = uid.DigitalMammographyXRayImageStorageForPresentation
_FOR_PROCESSING = uid.DigitalMammographyXRayImageStorageForProcessing
_VOLUME = uid.BreastTomosynthesisImageStorage
_PROJECTIONS = {
    uid.BreastProjectionXRayImageStorageForPresentation,
    uid.BreastProjectionXRayImageStorageForProcessing,
}
_CLASS_OF_DETECTOR = {
    "plate": uid.ComputedRadiographyImageStorage,
    "film": uid.SecondaryCaptureImageStorage,
}
_CONTRAST = (
    "PRE_CONTRAST",
    "POST_CONTRAST",
    "SUBTRACTION",
    "ADDITION",
    "RECOMBINED",
    "LOW_ENERGY",
    "HIGH_ENERGY",
)
_BIOPSY = ("STEREO", "PREFIRE", "POSTFIRE", "POSTBIOPSY", "POSTMARKER", "TOMO_SCOUT")
# PS3.3 C.8.11.7.1.4 leaves value 3 empty for a plain view. Some consoles write one of the others.
PLAIN_IMAGE_TYPES = ("", "POST_PROCESSED", "RENORMALIZED", "LEFT", "RIGHT", "OTHER")


def ineligibility_reason(
    header: ImageHeader, settings: EligibilitySettings = DEFAULT_ELIGIBILITY
) -> Reason | None:
    """Return why an image is set aside, or None if it is eligible."""
    return next((reason for reason, applies in _rules(header, settings) if applies), None)


def eligible_sop_classes(settings: EligibilitySettings) -> list[uid.UID]:
    """Return the SOP classes that an eligible image can have."""
    optional = (
        (_VOLUME, settings.synthetic_2d),
        (_CLASS_OF_DETECTOR["plate"], settings.computed_radiography),
        (_CLASS_OF_DETECTOR["film"], settings.film),
    )
    return [_FOR_PRESENTATION, *(sop_class for sop_class, admitted in optional if admitted)]


def _rules(header: ImageHeader, settings: EligibilitySettings) -> Iterator[tuple[Reason, bool]]:
    """Yield each reason, and whether it applies. The more informative reasons come first.

    Those that a setting can override come last, so that changing it does make the image eligible.
    """
    image, patient_id = header.acquisition, header.patient.id.upper()
    sop_class, modifiers = image.sop_class_uid, set(image.view_modifiers)
    is_mammogram = sop_class in (_FOR_PRESENTATION, _FOR_PROCESSING, _VOLUME) or (
        image.of_breast and sop_class == _CLASS_OF_DETECTOR.get(image.detector)
    )
    yield Reason.OWN_RESULT, header.manufacturer == RESULT_MANUFACTURER and not is_mammogram
    yield Reason.QUALITY_CONTROL, image.quality_control or image.view == "FLATFIELD"
    yield Reason.TOMOSYNTHESIS, sop_class in _PROJECTIONS or image.private_tomosynthesis
    yield (
        Reason.TOMOSYNTHESIS,
        sop_class == uid.CTImageStorage and _has_image_type(image, ("TOMO",)),
    )
    yield Reason.NOT_A_MAMMOGRAM, not is_mammogram
    yield Reason.BIOPSY, _has_image_type(image, _BIOPSY)
    is_slice = sop_class == _VOLUME or _has_image_type(image, TOMOSYNTHESIS_IMAGE_TYPES)
    yield Reason.TOMOSYNTHESIS, image.frames > 1 or (is_slice and not image.synthetic_2d)
    yield Reason.TOMOSYNTHESIS, "TOMO_PROJ" in image.image_type
    yield Reason.FOR_PROCESSING, sop_class == _FOR_PROCESSING or image.intent == "FOR PROCESSING"
    yield Reason.CONTRAST, _has_image_type(image, _CONTRAST)
    yield Reason.SPECIMEN, image.view == "SPECIMEN" or image.specimen
    yield Reason.MALE_PATIENT, image.sex == "M"
    yield Reason.SPOT_OR_MAGNIFIED, bool({"SPOT", "MAGNIFICATION"} & modifiers)
    yield Reason.IMPLANT, image.implant and "IMPLANT_DISPLACED" not in modifiers
    yield Reason.PARTIAL_VIEW, image.partial_view
    yield Reason.NON_STANDARD_VIEW, image.view not in ("CC", "MLO")
    yield Reason.NON_STANDARD_VIEW, bool(modifiers - {"IMPLANT_DISPLACED"})
    yield Reason.UNKNOWN_LATERALITY, image.laterality is None
    patterns = (pattern.upper() for pattern in settings.test_patient_ids)
    yield Reason.TEST_PATIENT, any(fnmatchcase(patient_id, pattern) for pattern in patterns)
    yield Reason.SYNTHETIC_2D, image.synthetic_2d and not settings.synthetic_2d
    yield (
        Reason.COMPUTED_RADIOGRAPHY,
        image.detector == "plate" and not settings.computed_radiography,
    )
    yield Reason.FILM, image.detector == "film" and not settings.film
    known = {*PLAIN_IMAGE_TYPES, *(each.upper() for each in settings.image_types)}
    has_unknown_type = len(image.image_type) > 2 and image.image_type[2] not in known
    yield Reason.UNKNOWN_IMAGE_TYPE, has_unknown_type and not image.synthetic_2d


def _has_image_type(image: Acquisition, prefixes: tuple[str, ...]) -> bool:
    return any(value.startswith(prefixes) for value in image.image_type)
