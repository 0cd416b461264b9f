"""The fonts of the summary image, and which text they can show faithfully.

DejaVu Sans comes with matplotlib. It has Latin, Greek and Cyrillic letters. Chinese, Japanese and
Korean need Noto Sans CJK on the host.
"""

import unicodedata
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path

from PIL import ImageFont

_CJK_FILES = ("NotoSansCJK-Regular.ttc", "NotoSansCJK-VF.ttc")
_UNASSIGNED = "\U0010ffff"
_UNDECODED = "\ufffd"
_PROBE_SIZE = 24


def font_for(text: str, size: int, *, bold: bool = False) -> ImageFont.FreeTypeFont | None:
    """Return a font that has every character, or None.

    Glyphs are set one by one from left to right, so text that needs more than that has no font.
    """
    if text.isascii() and text.isprintable():
        return _load(_dejavu(bold=bold), size)
    if any(map(_needs_shaping, text)):
        return None
    for file in (_dejavu(bold=bold), *_CJK_FILES):
        if all(_has_glyph(file, each) for each in text):
            return _load(file, size)
    return None


def can_draw(text: str) -> bool:
    return all(font_for(text, _PROBE_SIZE, bold=bold) for bold in (False, True))


def _needs_shaping(character: str) -> bool:
    """Also true of a control character, and of the mark for bytes that could not be decoded."""
    return (
        unicodedata.bidirectional(character) in ("R", "AL", "AN")
        or unicodedata.category(character)[0] in "MC"
        or character == _UNDECODED
    )


@lru_cache(4096)
def _has_glyph(file: str, character: str) -> bool:
    """A font draws the same box for each character that it lacks."""
    font = _load(file, _PROBE_SIZE)
    return font is not None and bytes(font.getmask(character)) != bytes(font.getmask(_UNASSIGNED))


@cache
def _dejavu(*, bold: bool) -> str:
    package = find_spec("matplotlib")  # importing it would take half a second
    assert package is not None
    assert package.origin is not None
    name = "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"
    return str(Path(package.origin).parent / "mpl-data/fonts/ttf" / name)


@lru_cache(64)
def _load(file: str, size: int) -> ImageFont.FreeTypeFont | None:
    """Pillow looks for a bare file name in the host's font folders."""
    try:
        return ImageFont.truetype(file, size, layout_engine=ImageFont.Layout.BASIC)
    except OSError:
        return None
