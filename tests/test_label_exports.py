import csv
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from birads.errors import InputError
from ris_bridge.export import read_export

CLEAN = {"007": "b", "A8": "d"}


def _read(folder, text, encoding="utf-8"):
    (folder / "labels.csv").write_bytes(text.encode(encoding))
    return read_export(folder / "labels.csv")


@pytest.mark.parametrize(
    "text",
    [
        "accession_number,density\n007,b\nA8,d",
        "\ufeffAccession Number;DENSITY\r\n007; B \r\n\r\n;\r\nA8;D\r\n",
        "Report of May\n\nname\tdensity\taccession\nx\t2\t007\ny\tIV\tA8\n",
        'sep=,\n"accession_number","density"\n"007","ACR b"\n"A8","Extremely dense"\n',
        "accession_number,density\n007,b\naccession_number,density\nA8,d\n007,b\n",
    ],
)
def test_files_as_people_save_them(text, tmp_path):
    export = _read(tmp_path, text)
    assert (export.labels, export.rejected) == (CLEAN, [])


def test_bad_rows_are_named_by_number_and_never_quoted(tmp_path):
    text = "accession_number,density\n1,a\n2,SECRET\n,b\n1.23E+11,c\n5,a\n5,b\n6\n"
    export = _read(tmp_path, text)
    assert export.labels == {"1": "a"}
    assert [rejection.row for rejection in export.rejected] == [3, 4, 5, 6, 7, 8]
    assert "SECRET" not in str(export.rejected)


@pytest.mark.parametrize(
    ("text", "encoding", "cause"),
    [
        ("accession_number,density\n1,2\n2,0\n3,5\n", "utf-8", "assessments"),
        ("id,score\n1,a\n", "utf-8", "header"),
        ("accession,density,breast density\n1,a,b\n", "utf-8", "both"),
        ("accession_number,density\n1,a\n", "utf-16", "--encoding"),
        ('accession_number,density\n"1,a\n2,b\n', "utf-8", "quotation"),
    ],
)
def test_an_ambiguous_file_is_refused_with_its_cause(text, encoding, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        _read(tmp_path, text, encoding)


@given(
    st.dictionaries(
        st.from_regex(r"[0-9A-D][0-9A-D,;\"-]{0,15}", fullmatch=True), st.sampled_from("abcd")
    ),
    st.sampled_from(",;\t|"),
)
def test_what_a_csv_writer_writes_is_read_back(tmp_path, labels, separator):
    with (tmp_path / "labels.csv").open("w", newline="") as file:
        rows = [("accession_number", "density"), *labels.items()]
        csv.writer(file, delimiter=separator).writerows(rows)
    assert read_export(tmp_path / "labels.csv").labels == labels


@given(st.binary(max_size=200))
def test_any_bytes_give_labels_or_a_clear_error(tmp_path, tail):
    (tmp_path / "labels.csv").write_bytes(b"accession_number,density\nFIRST,a\n" + tail)
    with suppress(InputError):
        assert read_export(tmp_path / "labels.csv").labels["FIRST"] == "a"
