"""Choose the series of a study that are worth retrieving, from what PACS says of their images.

A synthetic 2D view can have the same SOP class as its volume, which has dozens of frames.
"""

from collections.abc import Mapping, Sequence
from enum import Enum, auto

from pydicom import uid
from pydicom.dataset import Dataset

from dicom_bridge.attributes import get_number, get_text

MAX_VIEWS_IN_SERIES = 16
"""More tomosynthesis objects than this in a series are slices."""

_TOMOSYNTHESIS = uid.BreastTomosynthesisImageStorage


class _Content(Enum):
    MAY_BE_ELIGIBLE = auto()
    FRAMES_NOT_STATED = auto()
    INELIGIBLE = auto()


def image_return_keys(classes: Sequence[str]) -> dict[str, str]:
    """Number of Frames is optional in a query, so it is asked for only where it matters."""
    frames = {"NumberOfFrames": ""} if _TOMOSYNTHESIS in classes else {}
    return {"SOPInstanceUID": "", "SOPClassUID": "", **frames}


def select_series(images: Mapping[str, list[Dataset]], classes: Sequence[str]) -> list[str]:
    """Tomosynthesis without a stated number of frames is chosen only if nothing else is."""
    contents = {series: _content(each, classes) for series, each in images.items()}

    def having(content: _Content) -> list[str]:
        return [series for series in contents if contents[series] is content]

    return having(_Content.MAY_BE_ELIGIBLE) or having(_Content.FRAMES_NOT_STATED)


def _content(images: list[Dataset], classes: Sequence[str]) -> _Content:
    wanted = [each for each in images if get_text(each, "SOPClassUID") in ("", *classes)]
    frames = [
        get_number(each, "NumberOfFrames", 0)
        for each in wanted
        if get_text(each, "SOPClassUID") == _TOMOSYNTHESIS
    ]
    if not images or len(wanted) > len(frames):
        return _Content.MAY_BE_ELIGIBLE
    if len(frames) > MAX_VIEWS_IN_SERIES:
        return _Content.INELIGIBLE
    if 1 in frames:
        return _Content.MAY_BE_ELIGIBLE
    return _Content.FRAMES_NOT_STATED if 0 in frames else _Content.INELIGIBLE
