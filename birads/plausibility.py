"""Whether pixels can be a mammogram at all, whatever their header says."""

from birads.breast import Picture, breast_mask
from birads.reasons import Reason

MIN_SIDE = 128
_BREAST_SHARE = (0.02, 0.97)
# Air surrounds a breast on three sides. Around a negative or a flat field the rim is bright.
_MAX_RIM_COVERED = 0.8


def implausibility(picture: Picture) -> Reason | None:
    """Return why this cannot be a mammogram, or None if it can."""
    if min(picture.shape) < MIN_SIDE:
        return Reason.TOO_SMALL
    mask = breast_mask(picture)
    if not _BREAST_SHARE[0] <= mask.mean() <= _BREAST_SHARE[1]:
        return Reason.NO_BREAST
    corners = mask[[0, 0, -1, -1], [0, -1, 0, -1]]
    rim = (mask[0].mean() + mask[-1].mean() + mask[:, 0].mean() + mask[:, -1].mean()) / 4
    return Reason.NO_BREAST if corners.all() or rim > _MAX_RIM_COVERED else None
