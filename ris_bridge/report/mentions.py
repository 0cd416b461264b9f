"""Find the places where a text names a category, by its wording or by its code."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from birads.density import Density
from birads.label import Edition
from ris_bridge.report.text import REACH, Text
from ris_bridge.report.vocabulary import Vocabulary, words

_CODES = {
    code: Density.of_grade(grade)
    for codes in ("abcd", "1234", ("i", "ii", "iii", "iv"))
    for grade, code in enumerate(codes)
}
_CODE = r"(?:[a-d1-4]|iv|i{1,3})(?![a-z0-9'])"
# A measurement, a date, an edition or a time, and not a code.
_MEASURE = re.compile(
    r"[.,:/]\d\d|[.,]\d| ?(%|x |(mm|cm|h|uhr|o'clock|heures?|horas?|years?|jahren?|ans|anos)\b)"
    r"|\.? ?(auflage|edition|edicion)|-(cell|line|linie)"
)
BOX = r"(?:\[[ _x*]?\]|\([ _x]?\))"
_SYSTEM = r"(?:acr|bi-? ?rads)"
_GAP = r"[ :=,.()\[\]|-]{1,5}"
_PERCENTAGES = {
    Density.A: r"(<|less than|under|unter|moins de|menos del?|0 ?-) ?25",
    Density.B: r"2[56] ?%? ?(-|to|bis|a) ?50",
    Density.C: r"5[01] ?%? ?(-|to|bis|a) ?75",
    Density.D: r"(>|(more|greater) than|over|uber|plus de|mas del?) ?75",
}


@dataclass(frozen=True, slots=True)
class Mention:
    """``others`` are further codes that follow it, as in "b/c"."""

    start: int
    end: int
    density: Density
    edition: Edition | None = None
    is_code: bool = False
    is_loose: bool = False
    others: frozenset[Density] = frozenset()


def find_mentions(text: Text, vocabulary: Vocabulary) -> list[Mention]:
    """In the text's order. Of two that overlap, the standard wording stands."""
    phrases = list(_phrases(text.plain, vocabulary))
    starts = {each.start for each in phrases}
    found = [*phrases, *_codes(text, vocabulary, starts), *_percentages(text, vocabulary)]
    mentions: list[Mention] = []
    for mention in sorted(found, key=lambda each: (each.start, each.is_loose)):
        if not mentions or mention.start >= mentions[-1].end:
            mentions.append(mention)
        elif mentions[-1].is_loose and not mention.is_loose:
            mentions[-1] = mention
    return mentions


def _phrases(plain: str, vocabulary: Vocabulary) -> Iterator[Mention]:
    for wordings in (vocabulary.phrases, vocabulary.loose_phrases):
        is_loose = wordings is vocabulary.loose_phrases
        for density, wording in wordings.items():
            for match in words(wording).finditer(plain):
                is_fourth = words(vocabulary.fourth_edition).search(match[0])
                yield Mention(*match.span(), density, 4 if is_fourth else None, is_loose=is_loose)


def _percentages(text: Text, vocabulary: Vocabulary) -> Iterator[Mention]:
    """The quartiles of the 4th edition, where they are said of the tissue."""
    for density, quartile in _PERCENTAGES.items() if "%" in text.plain else ():
        for match in words(rf"{quartile} ?%").finditer(text.plain):
            around = text.before(match.start())[-30:] + " " + text.after(match.end())[:20]
            if words(rf"{vocabulary.topic}|(fibro)?glandul\w+").search(around):
                yield Mention(*match.span(), density, 4, is_loose=True)


@dataclass(frozen=True)
class _Grammar:
    after_topic: re.Pattern[str]
    after_system: re.Pattern[str]
    after_kind: re.Pattern[str]
    after_side: re.Pattern[str]
    terminator: re.Pattern[str]
    further: re.Pattern[str]
    side_columns: re.Pattern[str]
    abbreviation: re.Pattern[str]


@cache
def _grammar(vocabulary: Vocabulary) -> _Grammar:
    """The first four match the words that lead up to a code."""
    kind, side = f"(?:{vocabulary.kind})", f"(?:{vocabulary.left}|{vocabulary.right})"
    word = rf"(?:(?:{kind}|{_SYSTEM}|{vocabulary.link}){_GAP}|l')"
    return _Grammar(
        after_topic=re.compile(rf"\b(?:{vocabulary.topic})(?P<way>{_GAP}(?>{word}){{0,7}})$"),
        after_system=re.compile(rf"\b(?P<system>{_SYSTEM})(?:{_GAP}(?:(?:de )?{kind}{_GAP})?)?$"),
        after_kind=re.compile(rf"\b{kind}{_GAP}$"),
        after_side=re.compile(rf"\b{side}[ :=]{{1,3}}$"),
        terminator=re.compile(
            rf"\s*$| ?[.,;:()\[\]|/=-]| (?:{side}|{_SYSTEM}|(?:on|in|a|en) \w* ?\w* ?{side}"
            rf"|\w+ {_SYSTEM}|bilat\w+|bds|beids\w+|(?:{vocabulary.alternative}) (?:{kind} )?{_CODE})\b"
        ),
        further=re.compile(
            rf"(?P<joint> ?[-/,|] ?| (?:{vocabulary.alternative}|and|und|et|y) | )"
            rf"(?:(?:{kind}|acr) ){{0,2}}(?P<code>{_CODE})"
        ),
        side_columns=re.compile(rf"\b{side}( \w+)?[ |]+(\w+ )?{side}\b"),
        abbreviation=re.compile(
            r"(?<!acr )(?<!typ )d\. ?(h\.|(brust|drusen|parenchym|mamma)\w*s\b)"
        ),
    )


def _codes(text: Text, vocabulary: Vocabulary, phrase_starts: set[int]) -> Iterator[Mention]:
    grammar, plain, last_end = _grammar(vocabulary), text.plain, 0
    for match in re.finditer(rf"(?:(?<![a-z0-9'])|(?<=\bacr)){_CODE}", plain):
        start, end = match.span()
        if start < last_end or _MEASURE.match(plain, end):
            continue
        code, before, after = match[0], text.before(start), text.after(end)
        stands_alone = bool(grammar.terminator.match(after)) or end + 1 in phrase_starts
        is_near_code = last_end > 0 and text.sentence_of(last_end - 1) == text.sentence_of(start)
        nearby = plain[max(start - REACH, 0) : start]
        is_boxed = re.search(f"{BOX} ?$", before[-5:]) or re.match(f" ?{BOX}", after)
        if is_boxed:
            is_density = code in "abcd" and bool(words(vocabulary.topic).search(nearby))
        else:
            is_density = _is_density(code, before, stands_alone, is_near_code, vocabulary)
        if is_density and not grammar.abbreviation.match(plain, start):
            others, last_end = _further_codes(text, code, end, grammar)
            edition: Edition = 5 if code in "abcd" else 4
            density = _CODES[code]
            is_table_row = re.fullmatch(r"[ |]+\w+", plain[end:last_end])
            if is_table_row and grammar.side_columns.search(nearby):
                density, others = max(density, *others), frozenset()
            yield Mention(start, last_end, density, edition, True, others=others - {density})


def _is_density(
    code: str, before: str, stands_alone: bool, is_near_code: bool, vocabulary: Vocabulary
) -> bool:
    """Numerals are also assessments, and "a" and "I" are also words."""
    grammar, is_letter, lead = _grammar(vocabulary), code in "abcd", before[-90:]
    system, kind = grammar.after_system.search(lead), grammar.after_kind.search(lead)
    if code in ("a", "i") and not (system or kind or stands_alone):
        return False
    topic = grammar.after_topic.search(lead)
    if is_letter:
        if system or (topic and (kind or stands_alone or not _is_tissue(topic))):
            return True
        is_about_it = words(f"{vocabulary.topic}|{vocabulary.breast}|dens\\w+|dicht\\w*")
        if kind:
            return not before[: -len(kind[0])].strip(" (") or bool(is_about_it.search(before))
        return is_near_code and stands_alone and bool(grammar.after_side.search(lead))
    if system and system["system"] == "acr" and vocabulary.acr_numerals:
        return not re.search(r"bi-? ?rads\W{0,3}acr|assessment|final", lead[-30:])
    if topic and not (system and re.search(r"[,.(-]", topic["way"].replace("bi-rads", ""))):
        if _is_tissue(topic):
            return bool(kind) and not system and "," not in topic["way"]
        return bool(kind or system or stands_alone or not code.isdecimal())
    return is_near_code and stands_alone and bool(grammar.after_side.search(lead))


def _is_tissue(topic: re.Match[str]) -> bool:
    """Whether the topic is only the tissue, and not a word for its density."""
    name = topic.string[topic.start() : topic.start("way")]
    return not re.search(r"densi|dichte|compos|zusammen|typ|muster|pattern|patron", name)


def _further_codes(
    text: Text, code: str, end: int, grammar: _Grammar
) -> tuple[frozenset[Density], int]:
    others = set()
    while further := grammar.further.match(text.plain, end):
        following, after = further["code"], text.after(further.end())
        is_same_sort = (following in "abcd") == (code in "abcd")
        is_word = following in ("a", "i") and not grammar.terminator.match(after)
        is_slash = "/" in further["joint"]
        if is_word or _MEASURE.match(after) or not (is_same_sort or is_slash):
            break
        if (
            further["joint"].strip() in (",", "and", "und", "et", "y")
            and after.strip(" .)]")[:1].isalpha()
        ):
            break  # "b on the left and c on the right", or "b, c ..." with more to say
        others.add(_CODES[following])
        end = further.end()
    return frozenset(others), end
