"""The summary image's table: each breast and each earlier study on the scale from a to d."""

from itertools import pairwise

from birads.density import Density
from birads.density_score import MAX_SCORE
from birads.plurals import count_of
from birads.prior_density import PriorDensities
from birads.result import Result
from dicom_bridge.results.summary_page import BRIGHT, DIM, LEFT, LINE, RIGHT, SHADE, TEXT, Page

_START, _END = 250, 830
_DENSA, _RADIOLOGIST = 866, RIGHT - 60
_EDGES = (0, 0.5, 1.5, 2.5, MAX_SCORE)
_BREAST_ROW, _PRIOR_ROW = 54, 42


def draw_scale(page: Page, result: Result, priors: PriorDensities) -> None:
    _draw_heading(page, result)
    for side in ("right", "left"):
        middle = _draw_row(page, f"{side.title()} breast", _BREAST_ROW, BRIGHT)
        if breast := result.breasts.get(side):
            _draw_density(page, middle, breast.density, breast.score, 15, BRIGHT)
        else:
            page.text((_DENSA, middle), "no image used", 24, DIM)
    _draw_probabilities(page, result)
    _draw_priors(page, priors)


def _x(score: float) -> float:
    return _START + score / MAX_SCORE * (_END - _START)


def _centre(density: Density) -> float:
    return _x((_EDGES[density.grade] + _EDGES[density.grade + 1]) / 2)


def _draw_heading(page: Page, result: Result) -> None:
    top = page.top
    for edge in _EDGES:
        page.text((_x(edge), top + 14), f"{edge:g}", 20, DIM, "mm")
    for each, (low, high) in zip(Density, pairwise(_EDGES), strict=True):
        is_chosen = each is result.density
        page.draw.rectangle(
            (_x(low), top + 30, _x(high), top + 74), TEXT if is_chosen else 0, LINE, 2
        )
        grey = 0 if is_chosen else TEXT
        page.text((_centre(each), top + 52), each.upper(), 30, grey, "mm", bold=True)
    page.text((_centre(Density.B), top + 14), "not dense", 20, DIM, "mm")
    page.text((_centre(Density.C), top + 14), "dense", 20, DIM, "mm")
    page.text((_DENSA, top + 52), "Score", 22, DIM)
    page.top += 74


def _draw_row(page: Page, title: str, height: int, grey: int) -> int:
    """Draw a row's title and its part of the scale, and return its middle."""
    top, bottom = page.top, page.top + height
    page.draw.rectangle((_x(1.5), top, _END, bottom), SHADE)
    page.draw.rectangle((_START, top, _END, bottom + 1), None, LINE, 2)
    for cut in _EDGES[1:-1]:
        page.draw.line((_x(cut), top, _x(cut), bottom), DIM if cut == 1.5 else LINE, 2)
    page.text((LEFT, (top + bottom) // 2), title, 26, grey)
    page.top = bottom
    return (top + bottom) // 2


def _draw_density(
    page: Page, middle: int, density: Density, score: float | None, radius: int, grey: int
) -> None:
    page.text((_DENSA, middle), density.upper(), 2 * radius + 6, grey, bold=True)
    if score is not None:
        page.text((_DENSA + 40, middle), f"{score:.2f}", 26, grey)
        page.text((_x(score), middle - radius // 6), "●", radius * 8 // 3, grey, "mm")


def _draw_probabilities(page: Page, result: Result) -> None:
    """Without their title, a reader might take them for shares of dense tissue."""
    middle = page.top + 22
    page.text((LEFT, middle), "Probability", 22, DIM)
    for each, share in (result.probabilities or {}).items():
        shown = "<1%" if share < 0.005 else ">99%" if share >= 0.995 else f"{share:.0%}"
        page.text((_centre(each), middle), shown, 22, DIM, "mm")
    page.text((_DENSA, middle), "of each category", 22, DIM)
    page.top += 58


def _draw_priors(page: Page, priors: PriorDensities) -> None:
    middle = page.top + 16
    if not priors.listed:
        page.text((LEFT, middle), "No earlier density to show.", 24, DIM)
        page.top += 34
        return
    page.text((LEFT, middle), "Earlier studies", 24, DIM)
    if older := priors.total - len(priors.listed):
        omitted = f"{count_of(older, 'older study', 'older studies')} not listed"
        page.text((_END, middle), omitted, 22, DIM, "rm")
    page.text((_DENSA, middle), "Densa", 22, DIM)
    page.text((_RADIOLOGIST, middle), "Radiologist", 22, DIM, "mm")
    page.top += 36
    for prior in priors.listed:
        middle = _draw_row(page, str(prior.day or "No date"), _PRIOR_ROW, TEXT)
        if prior.density:
            _draw_density(page, middle, prior.density, prior.score, 10, TEXT)
        else:
            page.text((_DENSA, middle), prior.status.replace("_", " "), 24, DIM)
        if prior.label:
            page.text((_RADIOLOGIST, middle), prior.label.upper(), 26, anchor="mm", bold=True)
        else:
            page.text((_RADIOLOGIST, middle), "none", 24, DIM, "mm")
