import re
from datetime import date

import pytest
from sklearn.metrics import cohen_kappa_score

from agent.labels.reader_category import set_reader_label
from agent.privacy.research_opt_out import opt_out_patient
from agent.results.agreement import measure_served_agreement
from agent.results.agreement_report import render_agreement_page
from birads.density import Density
from birads.header import Acquisition
from birads.period import Period
from birads.split import Split
from inference.bundle import Bundle
from tests.support.daemons import densa_in_process, densa_json
from tests.support.records import Woman, send
from tests.support.results import assessed
from tests.support.ris import label

SYNTHETIC = Acquisition(laterality="L", view="CC", synthetic_2d=True)


@pytest.fixture
def model(site, small_bundle):
    return site.models.add(Bundle.read(small_bundle), None, unsigned=True)


def _pairs(site, model, name, ours, theirs, **image):
    """One labelled study for each pair of letters."""
    with site.db.transaction():
        uids = [
            assessed(site, f"{name}{number}", each, result={"model": model}, **image)
            for number, each in enumerate(ours)
        ]
    label(site, {f"{name}{number}": each for number, each in enumerate(theirs)})
    return uids


def _measure(site, period=None):
    return measure_served_agreement(site, period or Period(), "test")


def _counted(report):
    return {outcome: count for outcome, count in report.studies.items() if count}


def test_the_figures_are_those_of_each_device_and_kind(site, model, tmp_path):
    first, second = ("abcdabcdbbcc", "abcdabccbcbc"), ("bbbbccccdddd", "abbcbccdcddd")
    _pairs(site, model, "A", *first, manufacturer="<b>Acme", device="One")
    _pairs(site, model, "B", *second, manufacturer="Bell", acquisition=SYNTHETIC)
    _pairs(site, model, "C", "d", "a", manufacturer="Rare")
    page = tmp_path / "agreement.html"
    report = densa_json("results", "agreement", "--out", page, "--home", site.home)

    def kappa(ours, theirs):
        return pytest.approx(cohen_kappa_score([*ours], [*theirs], weights="linear"))

    overall = report["independent"]["overall"]
    everyone = first[0] + second[0] + "d", first[1] + second[1] + "a"
    assert overall["agreement"]["kappa"] == kappa(*everyone)
    assert overall["interval"][0] < overall["agreement"]["kappa"] < overall["interval"][1]
    assert overall["agreement"]["confusion"][0] == [2, 1, 0, 1]  # the radiologists' a
    assert overall["dense"]["sensitivity"] == pytest.approx(12 / 14)
    assert {
        each["name"]: each["metrics"] and each["metrics"]["agreement"]["kappa"]
        for each in report["independent"]["devices"]
    } == {"<b>Acme One": kappa(*first), "Bell": kappa(*second), "Rare": None}
    kinds = {each["name"]: each["studies"] for each in report["independent"]["kinds"]}
    assert kinds == {"2D": 13, "synthetic 2D": 12}
    text = page.read_text()
    assert all(each in text for each in ("&lt;b&gt;Acme One", "too few", "fewer than 30 patients"))
    assert not re.search(r"<b>|<script|src=|href=|\bA1\b", text)
    assert page.stat().st_mode & 0o777 == 0o600
    assert site.db.value("SELECT count(shown_at) FROM studies") == 0
    assert site.audit.entries("agreement_reported")[0]["details"]["compared"] == 25


def test_the_interval_resamples_patients_and_not_studies(site, model):
    def width(day):
        low, high = _measure(site, Period(day, day)).independent.overall.interval
        return high - low

    pairs = list(zip("abcdabcdbc", "abcdbccdcb", strict=True)) * 4
    with site.db.transaction():
        for number, (ours, _) in enumerate(pairs):
            options = {"result": {"model": model}}
            assessed(site, f"ALONE{number}", ours, day="20240101", **options)
            assessed(
                site, f"HERS{number}", ours, Woman(f"W{number % 10}"), day="20250101", **options
            )
    label(site, {f"{name}{n}": e for name in ("ALONE", "HERS") for n, (_, e) in enumerate(pairs)})
    assert width(date(2025, 1, 1)) > 1.5 * width(date(2024, 1, 1))


def test_every_study_is_accounted_for(site, model):
    options = {"result": {"model": model}}
    independent, trained, opted_out = _pairs(site, model, "A", "bcd", "bcd")
    site.db.execute(
        "INSERT INTO job_patients VALUES (?, ?, ?)",
        [model, site.patients.of_study(trained), Split.VALIDATION],
    )
    opt_out_patient(site, [site.patients.of_study(opted_out)], "test")
    site.studies.mark_shown(independent, assessed(site, "SHOWN", **options))
    label(site, {"SHOWN": "b", "SHARED": "a"})
    set_reader_label(site, independent, Density.A)
    assessed(site, "NO-LABEL", **options)
    assessed(site, "SHARED", "a", Woman("ONE"), **options)
    assessed(site, "SHARED", "d", Woman("OTHER"), **options)
    assessed(site, "RAW", None, result={"reason": "no_usable_image"}, manufacturer="Bell")
    send(site, Woman("WAITS"), "WAITS")

    report = _measure(site)
    assert _counted(report) == {
        **dict.fromkeys(("independent", "trained_on", "influenced", "opted_out"), 1),
        **dict.fromkeys(("unlabelled", "not_assessed", "pending"), 1),
        "label_conflict": 2,
    }
    # The label from before the result was shown, and then the reader's.
    assert report.independent.overall.agreement.confusion[1] == [0, 1, 0, 0]
    assert report.labelled.overall.agreement.confusion[0] == [0, 1, 0, 0]
    text = render_agreement_page(report).decode()
    assert all(each in text for each in ("no_usable_image", "Bell", "probably too good"))


def test_withheld_results_count_only_when_none_can_be_told_from_the_figures(site, model):
    site.settings_file.change({"labels.withhold_share": 1})
    _pairs(site, model, "A", "abcdabcda", "abcdabcda")
    report = _measure(site)
    assert (_counted(report), report.labelled) == ({"withheld": 9}, None)
    _pairs(site, model, "B", "b", "c")
    report = _measure(site)
    assert (_counted(report), report.withheld) == ({"independent": 10}, 10)
    assert site.db.value("SELECT count(shown_at) FROM studies") == 0


def test_a_period_without_an_independent_label_says_so(site, model, tmp_path):
    command = ("results", "agreement", "--out", tmp_path / "a.html", "--home", site.home)
    assert "No study can be compared" in densa_in_process(*command).stdout
    site.studies.mark_shown(assessed(site, "A", result={"model": model}))
    label(site, {"A": "b"})
    printed = densa_in_process(*command).stdout
    assert ("probably too good" in printed, "undefined" in printed) == (True, True)
    assert ("withhold_share" in printed, "adapted on" in printed) == (True, False)


def test_withholding_is_not_advised_where_the_model_has_seen_the_patients(site, model):
    (uid,) = _pairs(site, model, "A", "b", "b")
    row = [model, site.patients.of_study(uid), Split.VALIDATION]
    site.db.execute("INSERT INTO job_patients VALUES (?, ?, ?)", row)
    text = render_agreement_page(_measure(site)).decode()
    assert ("withhold_share" in text, "adapted on" in text) == (False, True)
