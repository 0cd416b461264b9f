"""A density category as people write it in a table's cell."""

import re

from birads.density import Density

_SPELLINGS = {
    Density.A: ("a", "1", "i", "almost entirely fatty", "almost entirely fat"),
    Density.B: (
        "b",
        "2",
        "ii",
        "scattered areas of fibroglandular density",
        "scattered fibroglandular densities",
    ),
    Density.C: ("c", "3", "iii", "heterogeneously dense"),
    Density.D: ("d", "4", "iv", "extremely dense"),
}
_CATEGORIES = {
    spelling: density
    for density, spellings in _SPELLINGS.items()
    for spelling in (*spellings, density.description.lower().rstrip("."))
}
_PREFIX = re.compile(r"^(acr|category|type|density)[ :-]*")
_WHOLE_NUMBER = re.compile(r"(?<=^\d)[.,]0*$")
_ASSESSMENT_ONLY = re.compile(r"[056]|4[abc]|bi-?rads ?\d[abc]?")


def parse_category(cell: str) -> Density | None:
    return _CATEGORIES.get(_PREFIX.sub("", _plain(cell)))


def is_numeral(cell: str) -> bool:
    return _plain(cell).isdecimal()


def is_assessment(cell: str) -> bool:
    """Whether a value can only be a BI-RADS assessment (0 to 6), which is not a density."""
    return bool(_ASSESSMENT_ONLY.fullmatch(_plain(cell)))


def _plain(cell: str) -> str:
    return _WHOLE_NUMBER.sub("", " ".join(cell.lower().split())).rstrip(".")
