"""A page that is filled from the top: light on black, and in grey for mammography monitors."""

from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from dicom_bridge.results.fonts import font_for

WIDTH, MIN_HEIGHT = 1200, 1400
LEFT, RIGHT = 50, WIDTH - 50
BRIGHT, TEXT, DIM, LINE, SHADE = 240, 205, 155, 85, 34

_MAX_HEIGHT = 2400


class Page:
    """``top`` is where the next part begins. All text must be such that `can_draw` is true."""

    def __init__(self) -> None:
        self.image = Image.new("L", (WIDTH, _MAX_HEIGHT))
        self.draw = ImageDraw.Draw(self.image)
        self.top = 0

    def text(
        self,
        at: tuple[float, float],
        text: str,
        size: int,
        grey: int = TEXT,
        anchor: str = "lm",
        *,
        bold: bool = False,
    ) -> None:
        self.draw.text(at, text, grey, _font(text, size, bold=bold), anchor)

    def lines(
        self,
        lines: Sequence[str],
        size: int,
        grey: int = TEXT,
        left: int = LEFT,
        *,
        bold: bool = False,
    ) -> None:
        for line in lines:
            self.text((left, self.top + size * 2 // 3), line, size, grey, bold=bold)
            self.top += line_height(size)

    def paragraph(self, text: str, size: int, grey: int = TEXT, left: int = LEFT) -> None:
        self.lines(wrap(text.split(), size, RIGHT - left), size, grey, left)

    def rule(self) -> None:
        self.draw.line((LEFT, self.top, RIGHT, self.top), LINE, 2)


def line_height(size: int) -> int:
    return size * 4 // 3


def text_width(text: str, size: int, *, bold: bool = False) -> float:
    return _font(text, size, bold=bold).getlength(text)


def wrap(
    parts: Sequence[str],
    size: int,
    width: int = RIGHT - LEFT,
    gap: str = " ",
    *,
    bold: bool = False,
) -> list[str]:
    """Join the parts into lines. Only a part that is wider than a line is split."""
    lines: list[str] = []
    for part in parts:
        if lines and text_width(f"{lines[-1]}{gap}{part}", size, bold=bold) <= width:
            lines[-1] += f"{gap}{part}"
        elif text_width(part, size, bold=bold) <= width or len(part) == 1:
            lines.append(part)
        else:
            lines += wrap(part, size, width, "", bold=bold)
    return lines


def _font(text: str, size: int, *, bold: bool) -> ImageFont.FreeTypeFont:
    font = font_for(text, size, bold=bold)
    assert font is not None
    return font
