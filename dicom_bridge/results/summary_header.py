"""The top of the summary image, which says whose study it is.

A name or a number is drawn as it is, or visibly cut short, or not at all.
"""

import unicodedata

from birads.dates import parse_date
from dicom_bridge.results.document import ResultDocument
from dicom_bridge.results.fonts import can_draw
from dicom_bridge.results.summary_page import BRIGHT, LEFT, RIGHT, Page, text_width, wrap

_HEIGHT = 112
_NAME_SIZES = (44, 38, 32, 28)
_FIELD_SIZES = (26, 24, 22)
_MAX_LENGTH = 64  # what DICOM allows for an ID, and for each spelling of a name
_CUT_SHORT = " [cut short]"


def draw_header(page: Page, document: ResultDocument) -> None:
    lines = name_lines(document.identity.attributes.get("PatientName", ""))
    size = _fitting_size(lines, _NAME_SIZES, bold=True)
    page.top = 10
    for line in lines:
        page.lines(wrap(line.split(), size, bold=True), size, BRIGHT, bold=True)
    fields = identifying_fields(document)
    size = _fitting_size(fields, _FIELD_SIZES, bold=False)
    for group in [fields] if can_draw("".join(fields)) else [[each] for each in fields]:
        page.lines(wrap(group, size, gap="    "), size)
    page.top = max(page.top + 8, _HEIGHT)


def name_lines(name: str) -> list[str]:
    """Up to two of a name's alphabetic, ideographic and phonetic spellings, if drawable."""
    spellings = [*filter(None, map(_family_and_given, name.split("=")[:3]))]
    if not spellings:
        return ["(No name)"]
    drawable = [*filter(can_draw, spellings)][:2]
    joined = "  /  ".join(drawable)
    if (
        drawable
        and can_draw(joined)
        and text_width(joined, _NAME_SIZES[1], bold=True) <= RIGHT - LEFT
    ):
        return [joined]
    return drawable or ["(Name cannot be drawn: see the viewer)"]


def identifying_fields(document: ResultDocument) -> list[str]:
    attributes = document.identity.attributes
    born, day = (parse_date(attributes.get(key)) for key in ("PatientBirthDate", "StudyDate"))
    fields = {
        "ID": _limited(attributes.get("PatientID", "")) or "(none)",
        "Born": str(born or ""),
        "Accession": _limited(attributes.get("AccessionNumber", "")),
        "Study": str(day or ""),
    }
    return [
        f"{title} {value if can_draw(value) else '(see the viewer)'}"
        for title, value in fields.items()
        if value
    ]


def _fitting_size(texts: list[str], sizes: tuple[int, ...], *, bold: bool) -> int:
    """The largest at which each text fits on a line, or else the smallest."""
    for size in sizes:
        if all(text_width(each, size, bold=bold) <= RIGHT - LEFT for each in texts):
            return size
    return sizes[-1]


def _family_and_given(spelling: str) -> str:
    family, *given = (" ".join(each.split()) for each in spelling.split("^")[:3])
    is_east_asian = bool(family) and unicodedata.east_asian_width(family[0]) in "WH"
    comma = " " if is_east_asian else ", "
    return _limited(comma.join(filter(None, (family, " ".join(given).strip()))), _MAX_LENGTH + 1)


def _limited(text: str, length: int = _MAX_LENGTH) -> str:
    """Also join letters with their accents, which a font has as one glyph."""
    text = unicodedata.normalize("NFC", text.strip())
    return text if len(text) <= length else f"{text[:length]}{_CUT_SHORT}"
