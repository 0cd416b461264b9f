"""Search in names and IDs as people type them: in any order and case, and without accents."""

import re
import unicodedata

MAX_QUERY_WORDS = 8

SearchQuery = list[list[str]]
"""For each typed word, the texts of which one must occur in a patient's `search_terms`."""

_UMLAUT = re.compile("([aou])\N{COMBINING DIAERESIS}")
_SEPARATORS = re.compile(r"[\s,.^\-\N{HYPHEN}\N{KATAKANA MIDDLE DOT}]+")
# Unicode does not decompose these letters. Katakana is read as hiragana.
_FOLDED = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "þ": "th", "æ": "ae", "œ": "oe"}
    | {"\N{LATIN SMALL LETTER DOTLESS I}": "i"}
    | {chr(code): chr(code - 0x60) for code in range(0x30A1, 0x30F7)}
)


def search_terms(name: str, patient_id: str) -> str:
    """Return the text that is stored for searching. A change here needs a migration.

    It has each word of a DICOM name in each of its scripts, and also the words joined, since
    East Asian names are typed without a space.
    """
    terms: list[str] = []
    for group in name.split("="):
        words = _words(group)
        for word in (*words, "".join(words)):
            terms += _spellings(word)
    return "".join(f" {term}" for term in dict.fromkeys(terms)) + f" #{_fold(patient_id)}#"


def name_query(text: str) -> SearchQuery:
    """Each word must be the start of a word of the name."""
    words = filter(None, map(_spellings, _words(text.replace("=", " "))))
    return [[f" {each}" for each in spellings] for spellings in words][:MAX_QUERY_WORDS]


def id_query(text: str, *, whole: bool) -> SearchQuery:
    """Match a whole patient ID or its start, whatever the case and punctuation."""
    return [[f"#{folded}{'#' if whole else ''}"]] if (folded := _fold(text)) else []


def _words(text: str) -> list[str]:
    return _SEPARATORS.split(unicodedata.normalize("NFKD", text).casefold())


def _spellings(word: str) -> list[str]:
    """Müller is also written Muller and Mueller."""
    return [*filter(None, dict.fromkeys(map(_fold, (word, _UMLAUT.sub(r"\1e", word)))))]


def _fold(text: str) -> str:
    plain = unicodedata.normalize("NFKD", text).casefold().translate(_FOLDED)
    return "".join(filter(str.isalnum, plain))
