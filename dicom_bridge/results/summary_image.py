"""Draw the summary: light on black for a reading room, and in grey for mammography monitors."""

from collections import Counter
from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, ImageOps

from birads.dates import parse_date
from birads.density import Density
from birads.result import Result
from birads.study_aggregation import borderline_neighbour
from dicom_bridge.results.document import ResultDocument, SourceImage

WIDTH, HEIGHT = 1200, 1400

_MARGIN = 60
_CONTENT_WIDTH = WIDTH - 2 * _MARGIN
_BRIGHT, _TEXT, _DIM, _LINE = 235, 200, 150, 70
_NAMES = {
    Density.A: "Almost entirely fatty",
    Density.B: "Scattered fibroglandular",
    Density.C: "Heterogeneously dense",
    Density.D: "Extremely dense",
}
_WARNINGS = {
    "no_window": "an image has no window",
    "lossy_compression": "an image is lossy compressed",
    "signed_pixels": "an image has signed pixels",
    "unvalidated_device": "the model was not validated on this device",
    "unvalidated_kind": "the model was not validated on this kind of image",
}
_MAX_CAUSES = 5


def draw_summary(document: ResultDocument) -> NDArray[np.uint8]:
    page, result = _Page(), document.result
    page.text(_MARGIN, 50, "Breast density, BI-RADS 5th edition", 36, _TEXT)
    for top, line in zip((38, 72), _captions(document), strict=True):
        page.text(WIDTH - _MARGIN, top, line, 24, _DIM, "ra")
    if note := document.replacement_note:
        page.draw.rectangle((0, 112, WIDTH, 178), fill=_TEXT)
        page.text(_MARGIN, 145, f"REVISED. {note}", 36, 0, "lm")
    else:
        page.draw.line((_MARGIN, 112, WIDTH - _MARGIN, 112), fill=_LINE, width=2)
    if result.density:
        _draw_category(page, result, result.density)
        _draw_breasts(page, document)
    else:
        _draw_not_assessed(page, result)
    page.draw.line((_MARGIN, 1270, WIDTH - _MARGIN, 1270), fill=_LINE, width=2)
    model = f"Densa model {result.model.id}. " if result.model else ""
    page.paragraph(1284, f"{model}{result.notice}", 24, _TEXT)
    return np.asarray(page.image)


def _captions(document: ResultDocument) -> tuple[str, str]:
    """Return the two header lines. The viewer shows the name, since it has the fonts for it."""
    day = parse_date(document.identity.attributes.get("StudyDate"))
    study = ", ".join(filter(None, ((document.result.accession_number or "")[:20], str(day or ""))))
    return f"Study {study}" if study else "", f"Assessed {document.made_at:%Y-%m-%d %H:%M}"


class _Page:
    def __init__(self) -> None:
        self.image = Image.new("L", (WIDTH, HEIGHT))
        self.draw = ImageDraw.Draw(self.image)

    def text(self, x: int, y: int, text: str, size: int, grey: int, anchor: str = "la") -> None:
        self.draw.text((x, y), text, grey, _font(size), anchor)

    def paragraph(self, top: int, text: str, size: int, grey: int) -> int:
        """Wrap across the page, and return where the next line would go."""
        lines = [""]
        for word in text.split():
            if _font(size).getlength(f"{lines[-1]} {word}") > _CONTENT_WIDTH:
                lines.append("")
            lines[-1] = f"{lines[-1]} {word}".strip()
        for line in lines:
            self.text(_MARGIN, top, line, size, grey)
            top += size * 4 // 3
        return top


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def _draw_category(page: _Page, result: Result, density: Density) -> None:
    page.text(_MARGIN + 100, 315, density.upper(), 260, _BRIGHT, "mm")
    page.text(300, 222, _NAMES[density], 68, _BRIGHT)
    remarks = ["Dense" if density.dense else "Not dense"]
    if result.borderline and (probabilities := result.probabilities):
        neighbour = borderline_neighbour(
            density, np.array([probabilities[each] for each in Density])
        )
        remarks.append(f"BORDERLINE to {neighbour.upper()}")
    if len(result.breasts) == 1:
        remarks.append(f"{next(iter(result.breasts))} breast only")
    page.text(300, 322, ", ".join(remarks), 44 if len(remarks) < 3 else 38, _TEXT)
    for each, probability in (result.probabilities or {}).items():
        left, is_chosen = _MARGIN + each.grade * _CONTENT_WIDTH // 4, each is density
        box = (left, 450, left + _CONTENT_WIDTH // 4, 520)
        page.draw.rectangle(box, fill=_TEXT if is_chosen else 0, outline=_LINE, width=2)
        label = f"{each.upper()}   {probability:.0%}"
        page.text(left + _CONTENT_WIDTH // 8, 485, label, 36, 0 if is_chosen else _DIM, "mm")


def _draw_breasts(page: _Page, document: ResultDocument) -> None:
    """As on a workstation, the right breast is on the left."""
    result, used = document.result, [each for each in document.sources if each.result.used]
    for column, name in enumerate(("right", "left")):
        breast = {str(key): value for key, value in result.breasts.items()}.get(name)
        finding = breast.density.upper() if breast else "not assessed"
        centre = _MARGIN + (1 + 2 * column) * _CONTENT_WIDTH // 4
        page.text(centre, 600, f"{name.title()} breast: {finding}", 44, _BRIGHT, "mm")
        for place, view in enumerate(("CC", "MLO") if name == "left" else ("MLO", "CC")):
            side = name[0].upper()
            view_images = [
                each for each in used if (each.result.laterality, each.result.view) == (side, view)
            ]
            _draw_view(
                page,
                view_images,
                f"{side} {view}",
                _MARGIN + (2 * column + place) * _CONTENT_WIDTH // 4,
            )
    top = page.paragraph(1110, f"Images used: {len(used)} of {len(result.images)}.", 28, _TEXT)
    unused = Counter(image.reason for image in result.images if image.reason)
    listed = [f"{count} {reason.replace('_', ' ')}" for reason, count in unused.most_common(4)]
    warnings = sorted({_WARNINGS[each] for image in used for each in image.result.warnings})
    for title, items in (("Not used", listed), ("Caution", warnings)):
        if items:
            top = page.paragraph(top, f"{title}: {', '.join(items)}.", 28, _TEXT)


def _draw_view(page: _Page, sources: list[SourceImage], name: str, left: int) -> None:
    width, top, height = _CONTENT_WIDTH // 4 - 12, 660, 380
    left += 6
    picture = sources[0].decoded.picture if sources else None
    if picture is not None:
        thumbnail = ImageOps.pad(Image.fromarray((picture >> 8).astype(np.uint8)), (width, height))
        page.image.paste(thumbnail, (left, top))
    page.draw.rectangle((left, top, left + width, top + height), outline=_LINE, width=2)
    count = {0: ": none", 1: ""}.get(len(sources), f": {len(sources)} images")
    page.text(left + width // 2, top + height + 26, f"{name}{count}", 28, _DIM, "mm")


def _draw_not_assessed(page: _Page, result: Result) -> None:
    page.text(_MARGIN, 230, "Not assessed", 130, _BRIGHT)
    detail = result.detail if result.images else "The study no longer holds any image."
    top = page.paragraph(430, detail or "", 40, _TEXT) + 30
    causes = Counter(image.detail for image in result.images if image.detail != result.detail)
    for cause, count in causes.most_common(_MAX_CAUSES):
        images = "1 image" if count == 1 else f"{count} images"
        top = page.paragraph(top, f"{images}: {cause}", 32, _TEXT) + 16
