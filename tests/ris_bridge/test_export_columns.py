"""An export's columns for ACR, for each breast, and for the patient."""

from datetime import date, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from birads.errors import InputError
from birads.label import Label, LabelSource
from ris_bridge.exports.layout import ExportLayout
from ris_bridge.exports.patients import possible_dates, with_patient
from ris_bridge.exports.reader import read_export
from tests.support.daemons import densa_in_process, densa_json

PER_IMAGE = "Laterality;View;File Name;ACR;Bi-Rads\nR;CC;101;4;1\nL;CC;102;2;{}\nL;MLO;103; ;2\n"
NAMED = {"accession_number": "File Name"}
FORMS = (
    "%Y-%m-%d",
    "%Y%m%d",
    "%d.%m.%Y",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%-m/%-d/%y",
    "%d.%m.%y",
    "%d%m%Y",
    "%Y/%-m/%-d",
    "%d-%b-%y",
    "%B %-d, %Y",
    "%Y-%m-%d 08:15:00",
    "%m/%d/%Y 8:15 PM",
    "'%Y%m%d",
)
DAYS = st.dates(date(1930, 1, 1), date(2025, 12, 31))


def _read(folder, text, **layout):
    (folder / "x.csv").write_text(text)
    return read_export(folder / "x.csv", ExportLayout(**layout))


def _stated(*cells):
    found = []
    with_patient(Label(None, LabelSource.EXPORT, "A"), cells, lambda _, *more: found.extend(more))
    return found


@pytest.mark.parametrize(
    ("assessment", "is_named", "language", "is_read"),
    [
        ("2", True, None, True),
        ("4a", False, "es", True),
        ("2", False, None, False),
        ("2", True, "fr", False),
        ("5", False, "fr", False),
        ("5", True, "fr", True),
    ],
)
def test_acr_beside_assessments(assessment, is_named, language, is_read, tmp_path):
    layout = {"columns": NAMED | ({"density": "ACR"} if is_named else {}), "language": language}
    if is_read:
        export = _read(tmp_path, PER_IMAGE.format(assessment), **layout)
        assert export.labels == {"101": "d", "102": "b"}
    else:
        with pytest.raises(InputError, match="assessments"):
            _read(tmp_path, PER_IMAGE.format(assessment), **layout)


def test_the_assessments_beside_acr_are_not_densities(tmp_path):
    with pytest.raises(InputError, match="assessments"):
        _read(tmp_path, PER_IMAGE.format(2), columns=NAMED | {"density": "Bi-Rads"})


def test_a_file_is_told_only_what_it_lacks(tmp_path):
    with pytest.raises(InputError, match="--accession-column") as caught:
        _read(tmp_path, PER_IMAGE.format(2), columns={"density": "ACR"})
    assert "--density-column" not in str(caught.value)
    with pytest.raises(InputError, match="heading after --density-column"):
        _read(tmp_path, PER_IMAGE.format(2), columns=NAMED | {"density": "ARC"})


@pytest.mark.parametrize(
    "headings",
    [
        "Left breast density,Right breast density",
        "density_R,density_L",
        "Dichte links,Dichte rechts",
        "Densité sein gauche,Densité sein droit",
        "Densidad mama derecha,Densidad mama izquierda",
    ],
)
def test_a_column_for_each_breast(headings, tmp_path):
    text = f"accession,{headings}\n1,b,c\n2,4,2\n3,,a\n4,b,n/a\n5,b,c/d\n6,,\n"
    for columns in ({}, {"density": headings.partition(",")[0]}):
        export = _read(tmp_path, text, columns=columns)
        assert export.labels == {"1": "c", "2": "d", "3": "a", "4": "b"}
        assert [each.row for each in export.rejected] == [6, 7]


def test_one_breast_is_not_taken_for_the_study(tmp_path):
    with pytest.raises(InputError, match="none for the other"):
        _read(tmp_path, "accession,density left,other\n1,b,c\n")


def test_the_command_takes_two_density_columns(site, tmp_path):
    (tmp_path / "x.csv").write_text("accession,one,two\nA,b,c\nB,d,a\n")
    command = ("labels", "import", tmp_path / "x.csv", "--home", site.home)
    command += ("--density-column", "one", "--density-column", "two")
    assert densa_json(*command)["labels"] == {"A": "c", "B": "d"}
    densa_in_process(*command, "--density-column", "three", status=2)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("L,b,F R,c,F L,b,F", "c"),
        ("rechts,d,F links,a,F", "d"),
        ("L,b,F R,,F", "b"),
        ("L,b,F R,c,F both,c,F", "c"),
        ("L,b,F R,c,P R,b,F", "b"),
        ("L,b,F R,c,F ,b,F", None),
        ("L,b,F L,c,F", None),
        ("R,c/d,F L,b,F", None),
        ("L,b,F R,c,P", None),
    ],
)
def test_a_row_for_each_breast(rows, expected, tmp_path):
    lines = "".join(f"A,{row}\n" for row in rows.split())
    export = _read(tmp_path, f"accession,Laterality,density,status\n{lines}")
    assert export.labels.get("A") == expected
    assert expected or len(export.rejected) == len(rows.split())


def _identify(label, ids, stated):
    return Label(label.density, label.source, label.accession, evidence=f"{ids} {stated.text}")


def test_the_breasts_of_two_patients_are_not_combined(tmp_path):
    text = "accession,MRN,side,density\nA,1,L,b\nA,2,R,c\nB,3,L,b\nB,3,R,c\n"
    assert _read(tmp_path, text, identify=_identify).labels == {"B": "c"}


def test_the_patients_columns_neither_split_a_report_nor_hide_a_shift(tmp_path):
    text = (
        "accession,MRN,date,report\nA,1,2025-01-02 08:00,It is not\nA,,2025-01-02 08:01,very dense."
    )
    assert _read(tmp_path, text, identify=_identify, language="en").labels == {}
    text = "accession,MRN,density,result\nA,3,1\nB,7,3,1\n"
    assert _read(tmp_path, text, identify=_identify).labels == {"B": "c"}
    text = "accession,Date,density,Date\nA,2020-01-01,b,2025-01-01\n"
    assert _read(tmp_path, text, identify=_identify).labels == {"A": "b"}


@given(DAYS, st.sampled_from(FORMS))
def test_a_birth_date_in_any_form_is_among_the_possible_dates(day, form):
    _, stated = _stated("P1", day.strftime(form), "")
    assert str(day) in stated.birth_dates


@given(st.dates(date(2000, 1, 1), date(2025, 12, 31)), st.sampled_from(FORMS))
def test_a_study_date_in_any_form_is_among_a_few_possible_dates(day, form):
    _, stated = _stated("P1", "", day.strftime(form))
    assert str(day) in stated.study_dates
    assert len(stated.study_dates) <= 3


@given(
    st.dates(date(2000, 1, 1), date(2025, 12, 31)), st.sampled_from("./-"), st.sampled_from("yY")
)
def test_a_declared_order_leaves_one_date(day, separator, year):
    for order, parts in (("day-first", "dm"), ("month-first", "md")):
        cell = day.strftime(separator.join(f"%{each}" for each in parts + year))
        assert possible_dates(cell, order) == possible_dates(str(day), order) == (day,)


@given(DAYS)
def test_a_spreadsheets_day_number_is_read(day):
    number = (day - date(1900, 3, 1)) // timedelta(1) + 61
    assert possible_dates(str(number)) == possible_dates(f"{number}.25") == (day,)


@pytest.mark.parametrize("cell", ["201001", "2010", "May 2010", "1900-01-01", "0", "00.00.0000"])
def test_what_is_no_day_says_nothing(cell):
    assert not any(_stated("P1", cell, cell)[1])


@pytest.mark.parametrize(
    ("cell", "expected"),
    [('="007"', ["007"]), ("7.0", ["7"]), ("12E345", ["12E345"]), ("1,2E+11", []), ("", [])],
)
def test_a_patient_id_as_a_spreadsheet_leaves_it(cell, expected):
    assert [each.id for each in _stated(cell, "1960-01-02", "")[0]] == expected


@given(st.lists(st.text() | st.text("0123456789-./:+ TZ"), min_size=3, max_size=3).filter(any))
def test_any_cells_give_evidence_or_none(cells):
    ids, stated = _stated(*cells)
    assert len(ids) <= 1
    assert all("1901" < day < "2200" for day in (*stated.birth_dates, *stated.study_dates))
