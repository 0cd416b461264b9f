"""Discs, bare files and lists as people bring them."""

import subprocess
from datetime import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from birads.dates import parse_date
from birads.errors import InputError, NotFoundError
from birads.time_window import TimeWindow
from dicom_bridge.folders import find_dicom_files
from ris_bridge.accessions import read_accessions
from tests.support.daemons import densa_json, system_peer
from tests.support.images import study


@pytest.fixture
def disc(tmp_path):
    folder = tmp_path / "disc"
    (folder / "IMAGES").mkdir(parents=True)
    for number, image in enumerate(study(StudyID="1", StudyTime="0900", SeriesNumber=1)):
        image.InstanceNumber = number + 1
        image.save_as(folder / f"IMAGES/IM{number}", enforce_file_format=True)
    subprocess.run([system_peer("dcmmkdir", "dcmtk"), "+r", "IMAGES"], cwd=folder, check=True)
    (folder / "README.TXT").write_text("A viewer's files")
    return folder


@pytest.mark.slow
def test_a_dicomdir_and_its_folder_give_the_same_images(disc, site):
    (disc / "IMAGES").rename(disc / "images")
    first = densa_json("import", disc / "DICOMDIR", "--home", site.home)
    again = densa_json("import", disc, "--home", site.home)
    assert (first["imported"], again["known"], again["unreadable"]) == (4, 4, 0)


def test_a_dicomdir_with_missing_files_or_damage_says_so(disc):
    (disc / "IMAGES/IM0").unlink()
    with pytest.raises(NotFoundError, match="lists 1 files"):
        find_dicom_files([disc / "DICOMDIR"])
    (disc / "DICOMDIR").write_bytes(b"rot")
    with pytest.raises(InputError, match="Name its folder"):
        find_dicom_files([disc / "DICOMDIR"])


def test_a_file_without_extension_or_preamble_is_found(disc, site, tmp_path):
    (tmp_path / "bare").mkdir()
    command = [system_peer("dcmconv", "dcmtk"), "+ti", "--write-dataset"]
    subprocess.run([*command, disc / "IMAGES/IM0", tmp_path / "bare/0001"], check=True)
    assert densa_json("import", tmp_path / "bare", "--home", site.home)["imported"] == 1
    assert site.catalogue.count_by_reason() == {None: 1}


@given(
    st.lists(st.from_regex(r"[A-Z]?0*[0-9]{1,9}", fullmatch=True), min_size=1, unique=True),
    st.sampled_from(["", "Accession Number\n", "My list\n\naccession_number\n"]),
    st.sampled_from(["\n", "\r\n", " \n\n"]),
)
def test_a_list_of_accession_numbers_is_read_back(tmp_path, numbers, head, end):
    (tmp_path / "list").write_text(head + end.join(numbers + numbers[:1]), newline="")
    assert read_accessions(tmp_path / "list", "utf-8-sig") == numbers


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("A1\nA*\n", "Row 2.*pattern"),
        ("1.2E+11\n", "spreadsheet"),
        ("A1,b\n", "no header"),
        ("", "no acc"),
    ],
)
def test_a_list_that_would_fetch_the_wrong_studies_is_refused(tmp_path, text, cause):
    (tmp_path / "list").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_accessions(tmp_path / "list", "utf-8-sig")


@given(st.times(), st.times(), st.times())
def test_a_moment_is_in_a_span_or_in_the_rest_of_the_day(start, end, moment):
    if f"{start:%H:%M}" != f"{end:%H:%M}":
        span = TimeWindow.parse(f"{start:%H:%M}-{end:%H:%M}")
        assert (start in span, end in span) == (True, False)
        assert (moment in span) != (moment in TimeWindow.parse(f"{end:%H:%M} - {start:%H:%M}"))
    assert time(23, 59) in TimeWindow.parse("0-24")


@given(st.dates(), st.text(max_size=10))
def test_dates_are_read_back_and_anything_else_is_none(day, text):
    assert parse_date(day.isoformat().replace("-", "")) == parse_date(day.isoformat()) == day
    assert parse_date(text + "x") is parse_date("00000000") is None
