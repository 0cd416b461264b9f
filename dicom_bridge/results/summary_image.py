"""Draw the summary image: whose study it is, its density, and the evidence for that."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from birads.cautions import cautions_of
from birads.density import Density
from birads.few_views import USUAL_VIEWS
from birads.plurals import count_of
from birads.result import Result, count_views, kinds_used
from birads.study_aggregation import borderline_neighbour
from dicom_bridge.results.document import ResultDocument, SourceImage
from dicom_bridge.results.fonts import can_draw
from dicom_bridge.results.summary_header import draw_header
from dicom_bridge.results.summary_page import (
    BRIGHT,
    DIM,
    LEFT,
    LINE,
    MIN_HEIGHT,
    RIGHT,
    TEXT,
    WIDTH,
    Page,
    line_height,
    text_width,
    wrap,
)
from dicom_bridge.results.summary_scale import draw_scale

_NAMES = {
    Density.A: "Almost entirely fatty",
    Density.B: "Scattered fibroglandular",
    Density.C: "Heterogeneously dense",
    Density.D: "Extremely dense",
}
_HANGING = (("R", "MLO"), ("R", "CC"), ("L", "CC"), ("L", "MLO"))
_BESIDE_LETTER = 250
_BANNER_HEIGHT = 66
_VIEW_HEIGHTS = 220, 380
_BELOW_VIEWS = 110
_FOOTER_SIZE = 20
_MAX_CAUSES = 5


def draw_summary(document: ResultDocument) -> NDArray[np.uint8]:
    """The page grows beyond its usual height if it has much to say."""
    page, result = Page(), document.result
    footer = _footer_lines(document)
    footer_top = MIN_HEIGHT - len(footer) * line_height(_FOOTER_SIZE) - 36
    draw_header(page, document)
    _draw_banner(page, document)
    if result.density:
        _draw_category(page, result, result.density)
        _draw_cautions(page, result)
        draw_scale(page, result, document.priors)
        _draw_views(page, document, footer_top)
    else:
        _draw_not_assessed(page, document)
    page.top = max(page.top + 8, footer_top)
    page.rule()
    page.top += 12
    page.lines(footer, _FOOTER_SIZE, DIM)
    return np.asarray(page.image.crop((0, 0, WIDTH, min(page.top + 24, page.image.height))))


def _draw_banner(page: Page, document: ResultDocument) -> None:
    top = page.top
    if note := document.replacement_note:
        left = LEFT + int(text_width("REVISED", 36, bold=True)) + 26
        lines = wrap(note.split(), 28, RIGHT - left)
        height = _BANNER_HEIGHT + (len(lines) - 1) * line_height(28)
        page.draw.rectangle((0, top, WIDTH, top + height), TEXT)
        page.text((LEFT, top + height // 2), "REVISED", 36, 0, bold=True)
        page.top += 15
        page.lines(lines, 28, 0, left)
        page.top = top + height
    else:
        page.rule()
        page.text((LEFT, top + 36), "Breast density", 28, DIM)
        page.top += _BANNER_HEIGHT


def _draw_category(page: Page, result: Result, density: Density) -> None:
    top = page.top
    page.text((LEFT + 82, top + 100), density.upper(), 200, BRIGHT, "mm", bold=True)
    page.text((_BESIDE_LETTER, top + 60), _NAMES[density], 62, BRIGHT, bold=True)
    remarks = ["Dense" if density.dense else "Not dense"]
    if result.borderline and (probabilities := result.probabilities):
        shares = np.array([probabilities[each] for each in Density])
        remarks.append(f"BORDERLINE to {borderline_neighbour(density, shares).upper()}")
    line = ", ".join(remarks)
    if len(result.breasts) == 1:
        line += f" ({'right' if 'left' in result.breasts else 'left'} breast not assessed)"
    size = next(
        each for each in range(44, 0, -2) if _BESIDE_LETTER + text_width(line, each) <= RIGHT
    )
    page.text((_BESIDE_LETTER, top + 138), line, size)
    page.top += 198


def _draw_cautions(page: Page, result: Result) -> None:
    if cautions := cautions_of(result):
        top = page.top
        page.top += 10
        for caution in cautions:
            page.paragraph(caution.sentence, 24, BRIGHT, _BESIDE_LETTER)
        page.top += 10
        page.draw.rectangle((LEFT, top, RIGHT, page.top), None, TEXT, 2)
        page.draw.rectangle((LEFT, top, _BESIDE_LETTER - 20, page.top), TEXT)
        centre = (LEFT + _BESIDE_LETTER - 20) // 2, (top + page.top) // 2
        page.text(centre, "CAUTION", 28, 0, "mm", bold=True)
        page.top += 18


def _draw_views(page: Page, document: ResultDocument, bottom: int) -> None:
    """As on a workstation, the right breast is on the left. The views fill the spare room."""
    result, used = document.result, [each for each in document.sources if each.result.used]
    page.top += 28
    height = int(np.clip(bottom - page.top - _BELOW_VIEWS, *_VIEW_HEIGHTS))
    pitch = (RIGHT - LEFT + 12) // len(_HANGING)
    for place, view in enumerate(_HANGING):
        sources = [each for each in used if (each.result.laterality, each.result.view) == view]
        _draw_view(page, sources, " ".join(view), LEFT + place * pitch, (pitch - 12, height))
    page.top += height + 68
    line = f"Used {count_views(result.images)} of {USUAL_VIEWS} standard views."
    unused = Counter(image.reason for image in result.images if image.reason)
    if listed := [f"{n} {reason.replace('_', ' ')}" for reason, n in unused.most_common(4)]:
        line += f" Images not used: {', '.join(listed)}{', and others' * (len(unused) > 4)}."
    page.paragraph(line, 24)


def _draw_view(
    page: Page, sources: list[SourceImage], name: str, left: int, size: tuple[int, int]
) -> None:
    (width, height), top = size, page.top
    centre = left + width // 2
    if sources and (picture := sources[0].decoded.picture) is not None:
        whole = Image.fromarray((picture >> 8).astype(np.uint8))
        towards_middle = (1 if left < WIDTH // 2 else 0), 0.5
        small = ImageOps.pad(whole, size, Image.Resampling.BOX, centering=towards_middle)
        page.image.paste(small, (left, top))
    page.draw.rectangle((left, top, left + width, top + height), None, LINE, 2)
    if not sources:
        page.text((centre, top + height // 2), "none used", 24, DIM, "mm")
    title = f"{name}, {len(sources)} images" if len(sources) > 1 else name
    page.text((centre, top + height + 20), title, 24, TEXT if sources else DIM, "mm", bold=True)
    kinds = [each.display_name for each in kinds_used(each.result for each in sources)]
    kind = "several kinds" if len(kinds) > 1 else "".join(kinds)
    page.text((centre, top + height + 48), kind, 22, DIM, "mm")


def _draw_not_assessed(page: Page, document: ResultDocument) -> None:
    result = document.result
    is_withdrawal = any(each.result.density for each in document.replaced)
    page.top += 40
    page.lines(["Not assessed"], 120, BRIGHT, bold=True)
    if is_withdrawal:
        page.lines(["Do not use the earlier result."], 44, BRIGHT, bold=True)
    page.top += 30
    page.paragraph(
        (result.detail or "") if result.images else "The study no longer holds any image.", 36
    )
    page.top += 30
    causes = Counter(each.detail for each in result.images if each.detail != result.detail)
    for cause, count in causes.most_common(_MAX_CAUSES):
        page.paragraph(f"{count_of(count, 'image')}: {cause}", 28)
        page.top += 14
    page.top += 16
    _draw_cautions(page, result)


def _footer_lines(document: ResultDocument) -> list[str]:
    """The cautions that the notice repeats are left out of it."""
    result = document.result
    notice = result.notice
    for caution in cautions_of(result):
        notice = notice.replace(caution.sentence, "")
    made = f"Densa, {document.made_at:%Y-%m-%d %H:%M}. BI-RADS 5th edition."
    if result.model:
        made += f" Model {result.model.id}."
    if result.density:
        made += " The score is not a percentage."
    # A bundle may bring any notice.
    words = [each if can_draw(each) else "[?]" for each in notice.split()]
    return wrap(made.split(), _FOOTER_SIZE) + wrap(words, _FOOTER_SIZE)
