"""Find the breast in a rendered picture."""

import cv2
import numpy as np
from numpy.typing import NDArray

Picture = NDArray[np.uint16]
"""What a radiologist sees: 0 is black, 65535 is white."""

_AIR_PERCENTILE = 3
_TISSUE_PERCENTILE = 97
# The skin line lies this far from the level of air towards that of bright tissue.
_SKIN_LEVEL = 0.06
# A bridge narrower than this share of the picture's length joins a marker or an edge, not tissue.
_BRIDGE = 1 / 90


def breast_mask(picture: Picture) -> NDArray[np.bool_]:
    """Return the largest region brighter than the air, with its holes filled.

    The mask is empty for a picture of one colour. Markers and burnt-in text are separate
    regions, so they fall outside it.
    """
    smooth = cv2.GaussianBlur(picture.astype(np.float32), (0, 0), max(picture.shape) / 500)
    air, tissue = np.percentile(smooth[::2, ::2], [_AIR_PERCENTILE, _TISSUE_PERCENTILE])
    bright = (smooth > air + max(_SKIN_LEVEL * (tissue - air), 1)).astype(np.uint8)
    width = round(max(picture.shape) * _BRIDGE) | 1
    opened = cv2.morphologyEx(bright, cv2.MORPH_OPEN, np.ones((width, width), np.uint8))
    outlines, _ = cv2.findContours(opened, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    mask = np.zeros(picture.shape, np.uint8)
    if outlines:
        cv2.drawContours(mask, [max(outlines, key=cv2.contourArea)], -1, (1,), cv2.FILLED)
    return mask.astype(np.bool_)


def chest_wall_is_left(mask: NDArray[np.bool_]) -> bool:
    """Tell the side of the chest wall from a mask cropped to the breast, which is taller there."""
    half = max(mask.shape[1] // 2, 1)
    return bool(mask[:, :half].sum() >= mask[:, -half:].sum())
