"""What the summary image says, and that a name is never drawn wrongly."""

import os
from datetime import date, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from birads.density import Density
from birads.header import PatientStudyAttributes
from birads.prior_density import PriorDensities, PriorDensity
from birads.result import BreastResult, ImageResult, ModelReference, Result
from dicom_bridge.results import fonts
from dicom_bridge.results.document import ReplacedResult, ResultDocument, SopInstance
from dicom_bridge.results.summary_header import name_lines
from dicom_bridge.results.summary_image import draw_summary
from dicom_bridge.results.summary_page import WIDTH, Page, text_width

UNDRAWABLE = ["(Name cannot be drawn: see the viewer)"]
INSTANCE = SopInstance("1.2", "1.3", "1.4")
SHARES = dict(zip(Density, (0.01, 0.17, 0.74, 0.08), strict=True))


def _document(attributes=(), priors=(), replaced=(), score=1.88, **fields):
    density = Density.of_grade(round(score))
    fields = {
        "status": "assessed",
        "density": density,
        "score": score,
        "probabilities": SHARES,
        "breasts": {"left": BreastResult(density=density, score=score, probabilities=SHARES)},
        "model": ModelReference(id="0" * 16, backend="test"),
    } | fields
    identity = PatientStudyAttributes(character_set=(), attributes=dict(attributes))
    result, listed = Result(study_instance_uid="1.1", **fields), PriorDensities(priors, 9)
    return ResultDocument(
        result, identity, [], INSTANCE, datetime(2026, 1, 31), "1.5", replaced, listed
    )


def _drawn(document):
    """The picture, and each text in it with its place. No text may cross the picture's edge."""
    texts, draw = [], Page.text

    def record(page, at, text, size, grey=200, anchor="lm", *, bold=False):
        width = text_width(text, size, bold=bold)
        left = at[0] - width * "lmr".index(anchor[0]) / 2
        assert 0 <= left <= left + width <= WIDTH
        texts.append((text, *at))
        draw(page, at, text, size, grey, anchor, bold=bold)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Page, "text", record)
        picture = draw_summary(document)
    assert max(y for _, _, y in texts) < len(picture) - 20
    return picture, texts


@pytest.fixture
def without_cjk(monkeypatch):
    monkeypatch.setattr(fonts, "_CJK_FILES", ("absent.ttc",))


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("Łęcka^Żaneta^Maria^Dr", ["Łęcka, Żaneta Maria"]),
        ("Иванова^Анна", ["Иванова, Анна"]),
        ("Nguye\u0302\u0303n^Thi\u0323", ["Nguyễn, Thị"]),
        ("Yamada^Hanako=山田^花子", ["Yamada, Hanako"]),
        ("=山田^花子", UNDRAWABLE),
        ("Smith^花子", UNDRAWABLE),
        ("قباني^لنزار", UNDRAWABLE),
        ("שרון^דבורה", UNDRAWABLE),
        ("M\ufffdller^Ann", UNDRAWABLE),
        ("Ann\u202eleB", UNDRAWABLE),
        ("^^=", ["(No name)"]),
        ("A" * 99, [f"{'A' * 65} [cut short]"]),
    ],
)
def test_a_name_is_drawn_as_it_is_or_not_at_all(without_cjk, name, lines):
    assert name_lines(name) == lines


def test_a_japanese_name_is_drawn_if_the_host_has_the_font():
    if not (fonts.can_draw("山") or os.environ.get("CI")):
        pytest.skip("Noto Sans CJK is not installed")
    assert name_lines("Yamada^Hanako=山田^花子=やまだ^はなこ") == ["Yamada, Hanako  /  山田 花子"]
    yamada, tanaka = (_drawn(_document({"PatientName": f"={e}"}))[0] for e in ("山田", "田中"))
    assert (yamada != tanaka).any()


def test_a_long_name_and_id_are_whole():
    name, number = f"{'W' * 30}-{'M' * 20}^Ann Marie", "0123456789" * 6 + "WXYZ"
    _, texts = _drawn(_document({"PatientName": name, "PatientID": number}))
    said = [text for text, *_ in texts]
    assert name.replace("^", ",").replace(" ", "") in "".join(said).replace(" ", "")
    assert f"ID {number}" in said


_NAMES = st.text(max_size=200) | st.text("WÆЖ山^= \n", max_size=200)


@pytest.mark.slow
@settings(max_examples=30)
@given(st.dictionaries(st.sampled_from(["PatientName", "PatientID", "AccessionNumber"]), _NAMES))
def test_any_header_fits_on_the_fullest_page(attributes):
    warnings = ("no_window", "lossy_compression", "signed_pixels")
    marks = ("borderline", "few_views", "forced_model", "unvalidated_device", "unvalidated_kind")
    prior = PriorDensity("1.6", None, "not_assessed", 1, None, None, Density.B)
    earlier = [ReplacedResult(INSTANCE, _document().result, has_wrong_prior=True)]
    images = [ImageResult(used=True, warnings=warnings)]
    fields = dict.fromkeys(marks, True) | {"images": images, "revision": 2, "notice": "山 \n x"}
    _drawn(_document(attributes, (prior,) * 5, earlier, score=1.2, **fields))


@pytest.mark.parametrize("score", [0, 0.49, 1.51, 2.2, 3])
def test_a_breasts_mark_lies_at_its_score(score):
    picture, texts = _drawn(_document(score=score))
    places = {text: (x, y) for text, x, y in texts}
    expected = places["0"][0] + score / 3 * (places["3"][0] - places["0"][0])
    row = picture[
        places["Left breast"][1], places["Left breast"][0] + 170 : int(places["3"][0]) + 20
    ]
    bright = (row > 220).nonzero()[0] + places["Left breast"][0] + 170
    assert bright.mean() == pytest.approx(expected, abs=2)


def test_each_prior_has_its_row():
    priors = (
        PriorDensity("1.6", date(2025, 1, 2), "assessed", 1, Density.D, 2.61, Density.C),
        PriorDensity("1.7", date(2023, 1, 2), "withheld", 0, None, None, Density.B),
        PriorDensity("1.8", None, "pending", 0, None, None, None),
    )
    _, texts = _drawn(_document(priors=priors, few_views=True))
    rows = {}
    for text, _, y in texts:
        rows.setdefault(y, []).append(text)
    assert ["2025-01-02", "D", "2.61", "C"] in rows.values()
    assert ["2023-01-02", "withheld", "B"] in rows.values()
    assert ["No date", "pending", "none"] in rows.values()
    said = " ".join(text for text, *_ in texts)
    assert "6 older studies not listed" in said
    assert "fewer than the usual four views" in said


@pytest.mark.parametrize(("side", "other"), [("left", "right"), ("right", "left")])
def test_one_dense_breast_does_not_read_as_if_the_other_were_not_dense(side, other):
    breasts = {side: _document().result.breasts["left"]}
    _, texts = _drawn(_document(breasts=breasts, borderline=True))
    assert f"Dense, BORDERLINE to B ({other} breast not assessed)" in [text for text, *_ in texts]
