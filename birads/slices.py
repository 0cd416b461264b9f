"""Recognise a tomosynthesis volume that was sent as single-frame slices, by their number.

Fujifilm gives such a slice the same header as a synthetic 2D view.
"""

from collections.abc import Iterable

from birads.header import Acquisition, ImageHeader
from birads.reasons import Reason

SYNTHETIC_IMAGE_TYPES = frozenset({"GENERATED_2D", "TOMO_2D", "INSIGHT_2D"})
TOMOSYNTHESIS_IMAGE_TYPES = ("TOMO", "VOLUME")
"""How the values of Image Type begin that mean tomosynthesis, whether slice or synthetic view."""

_MORE_THAN_TILES_AND_REPEATS = 6
# Doubt about the patient always stays. An ultrasound or a CT may have the Image Type of a slice.
_NEVER_REPLACED = (Reason.PATIENT_MISMATCH, Reason.NOT_A_MAMMOGRAM, Reason.QUALITY_CONTROL)


def may_be_slice(image: Acquisition) -> bool:
    """Whether it counts as a synthetic view only as long as it is alone in its series."""
    return image.synthetic_2d and SYNTHETIC_IMAGE_TYPES.isdisjoint(image.image_type)


def min_slices(image: Acquisition) -> int | None:
    """How many such images of one view in one series are a volume. None if no number is."""
    if may_be_slice(image):
        return 2
    is_bare = tuple(filter(None, image.image_type)) == ("DERIVED", "PRIMARY")
    return _MORE_THAN_TILES_AND_REPEATS if image.synthetic_2d or is_bare else None


def find_slices(headers: Iterable[ImageHeader | None]) -> set[str]:
    """Return the SOP Instance UIDs of the images that are slices of a volume."""
    stacks: dict[tuple[int, object], set[str]] = {}
    for header in filter(None, headers):
        image = header.acquisition
        if least := min_slices(image):
            series = header.study_instance_uid, header.series_instance_uid, image.sop_class_uid
            stack = series, image.laterality, image.view, image.view_modifiers, image.image_type
            stacks.setdefault((least, stack), set()).add(header.sop_instance_uid)
    return {uid for (least, _), uids in stacks.items() if len(uids) >= least for uid in uids}


def is_slice(header: ImageHeader | None, reason: Reason | None, slices: set[str]) -> bool:
    """Whether tomosynthesis replaces an image's reason."""
    is_found = header is not None and header.sop_instance_uid in slices
    return is_found and reason not in _NEVER_REPLACED


def reason_among(
    slices: set[str], header: ImageHeader | None, reason: Reason | None
) -> Reason | None:
    return Reason.TOMOSYNTHESIS if is_slice(header, reason, slices) else reason
