"""The density in a report's OBX segments: coded, in the text, or both."""

import re
from collections.abc import Collection, Sequence

from birads.label import Language
from ris_bridge.categories import parse_category
from ris_bridge.messages.message import Segment
from ris_bridge.report.context import PRODUCTS
from ris_bridge.report.languages import VOCABULARIES
from ris_bridge.report.parse import parse_report
from ris_bridge.report.verdict import Abstention, Verdict
from ris_bridge.report.vocabulary import words

_TEXT_TYPES = ("TX", "FT", "ST", "")
_CODED_TYPES = ("CE", "CWE", "CNE", "IS", "ID", "NM")
_WITHDRAWN = ("D", "W", "X")
_NAMED_DENSITY = re.compile(r"densit|densidad|dichte|compos")
_NOT_THE_BREAST = re.compile(r"bone|knochen|osse|osea|mass|lesion|nodul|herd|%|percent|volum")
_SILENT = (Abstention.NOT_STATED, Abstention.NO_CATEGORY)
_DOUBTS = (Abstention.CONTRADICTION, Abstention.RANGE, Abstention.UNCERTAIN)


def read_observations(
    observations: Sequence[Segment], language: Language, codes: Collection[str]
) -> Verdict:
    cues, lines, coded, sides = VOCABULARIES[language], [], [], set()
    is_by_software = False
    for each in (each for each in observations if each.get(11).upper() not in _WITHDRAWN):
        kind, name = each.get(2).upper(), f"{each.get(3)} {each.get(3, 2)}".lower()
        name = name.replace("_", " ")
        origin = " ".join(each.text(field) for field in (15, 16, 17, 18)).lower()
        is_density = each.get(3).upper() in codes or (
            _NAMED_DENSITY.search(name) and not _NOT_THE_BREAST.search(f"{name} {each.get(6)}")
        )
        verdict = _coded(each, language) if is_density else None
        if words(f"{PRODUCTS}|{cues.software}|densa").search(f"{name} {origin}"):
            is_by_software = True
        elif verdict and words(f"{cues.past}|prior|previous").search(name):
            continue
        elif verdict and (verdict.density or kind in _CODED_TYPES or verdict.reason in _DOUBTS):
            coded.append(verdict)
            site = f"{name} {each.text(20)}".lower()
            sides.add(bool(words(f"{cues.left}|{cues.right}|left|right").search(site)))
        elif kind in _TEXT_TYPES:
            lines.append(each.text(5))
    written = _read_lines(lines, language)
    if is_by_software and written.reason in _SILENT:
        written = Verdict(reason=Abstention.ALGORITHM)
    return _combined(coded, sides == {True}, written)


def _coded(observation: Segment, language: Language) -> Verdict | None:
    """A code and its text must agree. A site's own code says nothing, and then the text counts."""
    if observation.get(2).upper() in _TEXT_TYPES:
        values = [observation.text(5).strip()]
    elif observation.get(2).upper() in _CODED_TYPES:
        values = [each for parts in observation.repetitions(5) for each in parts[:2]]
    else:
        return None
    verdicts = [parse_category(each, language) for each in values if each]
    if not verdicts:
        return None
    # A numeral beside words that are no category is a site's own code, as in 4^Unknown.
    if verdicts[-1].density is None:
        return verdicts[-1] if verdicts[0].edition == 4 or not verdicts[0].density else verdicts[0]
    if len({each.density for each in verdicts} - {None}) > 1:
        return Verdict(reason=Abstention.CONTRADICTION)
    return next(each for each in verdicts if each.density)


def _read_lines(lines: Sequence[str], language: Language) -> Verdict:
    """Most systems send a segment for each line. Some cut the text anywhere, even in a word."""
    whole = "".join(lines)
    if len(lines) > 2 and len({len(each) for each in lines[:-1]}) == 1 and lines[0]:
        cut = parse_report(whole, language)
        if cut.reason not in _SILENT:
            return cut
    verdict = parse_report("\n".join(lines), language)
    return parse_report(whole, language) if verdict.reason in _SILENT and lines[1:] else verdict


def _combined(coded: Sequence[Verdict], by_side: bool, written: Verdict) -> Verdict:
    if doubt := next((each for each in (*coded, written) if each.reason in _DOUBTS), None):
        return doubt
    stated = [each for each in coded if each.density]
    if not stated:
        return coded[0] if coded and written.reason is Abstention.NOT_STATED else written
    densest = max(stated, key=lambda each: each.density or "")
    differ = len({each.density for each in stated}) > 1 and not by_side
    if differ or written.density not in (None, densest.density):
        return Verdict(reason=Abstention.CONTRADICTION)
    return densest
