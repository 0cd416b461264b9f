"""The texts in tests/reports are model-written and model-labelled."""

import json
import subprocess
import textwrap
import tomllib
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from birads.density import Density
from birads.errors import LimitError
from ris_bridge.report_text import vocabulary
from ris_bridge.report_text.parse import MAX_CHARACTERS, parse_report
from tests.support.daemons import DENSA

CORPUS = {
    path.stem: tomllib.loads(path.read_text())["report"]
    for path in sorted((Path(__file__).parents[1] / "reports").glob("*.toml"))
}
FORMS = {
    "as written": str,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "upper case": str.upper,
    "decomposed accents": lambda text: unicodedata.normalize("NFD", text),
    "wrapped": lambda text: "\n".join(textwrap.fill(line, 60) for line in text.split("\n")),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("language", CORPUS)
def test_no_category_is_wrong_and_95_percent_are_read(language, form):
    read = [
        (each, parse_report(FORMS[form](each["text"]), language).density)
        for each in CORPUS[language]
    ]
    assert [each["text"] for each, found in read if found not in (None, each["expect"])] == []
    clear = [found for each, found in read if each["expect"] != "none"]
    assert len(clear) > 50
    assert sum(map(bool, clear)) >= 0.95 * len(clear)


@pytest.mark.parametrize("form", ["as written", "CRLF", "upper case"])
def test_the_texts_marked_exact_are_all_read(form):
    missed = [
        each["text"]
        for language, reports in CORPUS.items()
        for each in reports
        if each.get("exact")
        and (parse_report(FORMS[form](each["text"]), language).density or "none") != each["expect"]
    ]
    assert missed == []


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        *(("en", density.description, density) for density in Density),
        *(("en", density.singular_description, density) for density in Density),
        ("de", "ACR 2", "b"),
        ("fr", "ACR 2", "not_stated"),
        ("de", "B/2", "b"),
        ("en", "<p>No mass</p><b>Breast density:</b>&nbsp;C", "c"),
        ("de", "ACR c. Etwa 10 % der Befunde sind falsch-negativ.", "c"),
        ("fr", "Densité ACR 2.", "no_category"),
        ("es", "Según el ACR a los 40 años.", "not_stated"),
        ("en", "Rule out extremely dense breasts.", "uncertain"),
        ("en", "Two views were obtained, showing heterogeneously dense breasts.", "c"),
        ("en", "BI-RADS 2", "not_stated"),
        ("es", "BI-RADS 4a", "not_stated"),
        ("fr", "Asymétrie de densité à droite.", "not_stated"),
        ("fr", "Surcroît de densité à gauche.", "no_category"),
        ("en", "Left: extremely dense. Right: heterogeneously dense.", "d"),
        ("en", "The breasts are not extremely dense.", "negation"),
        ("en", "The breasts are heterogeneously to extremely dense.", "range"),
        ("de", "ACR b-c", "range"),
        ("en", "Possibly extremely dense.", "uncertain"),
        ("en", "The breasts were previously heterogeneously dense.", "history"),
        ("en", "Density: [a/b/c/d]", "template"),
        ("en", "Breast density: ____", "template"),
        ("en", " ".join(density.description for density in Density), "template"),
        ("en", "Density: a [ ] b [x] c [ ] d [ ]", "b"),
        ("en", "If your breasts are extremely dense, ask your doctor.", "boilerplate"),
        ("en", "The breasts are extremely dense. Density: b.", "contradiction"),
        ("en", "Volpara density grade: c", "algorithm"),
        ("en", "BREAST MRI\nThe breasts are extremely dense.", "other_modality"),
        ("en", "The breasts are dense.", "no_category"),
        ("en", "", "not_stated"),
    ],
)
def test_a_category_or_the_reason_against_one(language, text, expected):
    parsed = parse_report(text, language)
    assert (parsed.density or parsed.reason) == expected


def test_the_edition_is_known_where_the_wording_tells_it():
    texts = ("ACR 3", "ACR c", "heterogen dicht")
    assert [parse_report(text, "de").edition for text in texts] == [4, 5, None]


@pytest.mark.parametrize("unit", ["density c ", "not extremely dense ", "mri was a ", "[x] (b) "])
def test_the_work_is_linear_in_the_length(unit, monkeypatch):
    """Counts the characters that patterns are searched in, as a measure that no load disturbs."""
    searched = []

    class Counting:
        def __init__(self, pattern):
            self._compiled = vocabulary.re.compile(pattern)

        def __getattr__(self, name):
            found = getattr(self._compiled, name)
            if not callable(found):
                return found
            return lambda text, *more: searched.append(len(text)) or found(text, *more)

    monkeypatch.setattr(vocabulary, "_compile", Counting)
    work = []
    for repeats in (200, 800):
        parse_report(unit * repeats, "en")
        work.append(sum(searched))
        searched.clear()
    assert work[0] < work[1] < 4.5 * work[0]


def test_a_text_past_the_limit_is_refused():
    with pytest.raises(LimitError):
        parse_report("a" * (MAX_CHARACTERS + 1), "en")


@given(st.sampled_from(list(CORPUS)), st.data())
def test_any_text_gives_a_density_or_a_reason(language, data):
    pieces = sorted({word for each in CORPUS[language][:40] for word in each["text"].split()})
    word = st.sampled_from([*pieces, "\n", "\n\n", "[x]", "(", "?"]) | st.text(max_size=3)
    parsed = parse_report(" ".join(data.draw(st.lists(word, max_size=30))), language)
    assert (parsed.density is None) != (parsed.reason is None)


def test_the_command_needs_no_home():
    def run(text, *options):
        command = [DENSA, "labels", "parse", "--language", "fr", "--json", *options]
        return subprocess.run(command, input=text.encode("cp1252"), capture_output=True)

    assert b"--encoding" in run("Densité de type B.").stderr
    answer = run("Densité de type B.", "--encoding", "cp1252").stdout
    assert json.loads(answer) == {"density": "b", "reason": None}
