"""The commands, and that an import stores all or nothing."""

import csv
import io
import subprocess

import pytest

from agent.labels.csv_export import write_labels_csv
from agent.labels.label_status import read_label_status
from birads.density import Density
from birads.errors import RefusedError
from birads.label import Label, LabelSource
from ris_bridge.exports.reader import read_export
from tests.support.daemons import DENSA, densa_in_process, densa_json, eventually
from tests.support.images import enter
from tests.support.ris import densities, label


def test_a_dry_run_shows_all_and_stores_nothing(site, tmp_path):
    for accession in ("007", "UNLABELLED"):
        enter(site, accession, accession)
    (tmp_path / "x.csv").write_text("Nr;Wert\n7;ACR 2\nLATER;iv\n1,23E+11;a\n")
    command = ("labels", "import", tmp_path / "x.csv", "--home", site.home)
    assert "--accession-column" in densa_in_process(*command, status=1).stderr
    command += ("--accession-column", "nr", "--density-column", "wert")
    shown = densa_in_process(*command, "--dry-run").stdout
    assert "Row 4: A spreadsheet rounded" in shown
    assert "leading zeros or letter case: rows 2" in shown
    assert site.db.value("SELECT count(*) FROM labels") == 0
    assert densa_json(*command)["labels"] == {"007": "b", "LATER": "d"}
    account = densa_json("labels", "status", "--home", site.home)
    assert account["categories"] == {"a": 0, "b": 1, "c": 0, "d": 0}
    assert account["studies_without_label"] == {"count": 1, "examples": ["UNLABELLED"]}
    assert account["labels_without_study"] == {"count": 1, "examples": ["LATER"]}


@pytest.mark.slow
def test_a_killed_import_stores_nothing_and_the_next_cleans_up(site, tmp_path):
    enter(site, "A0", "P0")
    label(site, {"A0": "a"})
    rows = "".join(f"A{number},c\n" for number in range(100_000))
    (tmp_path / "x.csv").write_text(f"accession,density\n{rows}")
    importing = subprocess.Popen(
        [DENSA, "labels", "import", tmp_path / "x.csv", "--home", site.home]
    )
    eventually(lambda: site.db.value("SELECT count(*) FROM labels") > 1)
    enter(site, "MEANWHILE", "P1")
    importing.kill()
    assert importing.wait() == -9
    assert (densities(site), read_label_status(site).labels_without_study.count) == ({"A0": "a"}, 0)
    assert label(site, {"A0": "c"}) == 1
    assert (densities(site), site.db.value("SELECT count(*) FROM labels")) == ({"A0": "c"}, 2)


def test_the_last_import_can_be_undone(site):
    enter(site, "A", "P")
    for density in "ab":
        label(site, {"A": density, "LATER": density})
    assert "no image" in densa_in_process("trace", "LATER", "--home", site.home, status=1).stderr
    assert "2 labels" in densa_in_process("labels", "undo", "--home", site.home).stdout
    assert densities(site) == {"A": "a"}
    assert [site.labels.undo_import() for _ in "12"] == [2, 0]


def test_two_imports_do_not_run_at_once(site):
    def labels():
        with pytest.raises(RefusedError, match="Another import"):
            label(site, {"B": "b"})
        yield Label(Density.A, LabelSource.EXPORT, "A")

    assert site.labels.add_export(labels()) == 1


def test_the_export_is_safe_in_a_spreadsheet_and_reads_back(site, tmp_path):
    given = dict.fromkeys(("=1+1", "@x", "-2", "007", "123456789012345678", "12E3", "A1"), "c")
    enter(site, "007", "P1")
    label(site, {"A1": "a"})
    label(site, given)
    command = ("labels", "export", tmp_path / "out.csv", "--home", site.home)
    densa_in_process(*command)
    assert "untouched" in densa_in_process(*command, status=1).stderr
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        cells = {row["accession_number"] for row in csv.DictReader(file)}
    assert cells == {each if each == "A1" else f"'{each}" for each in given}
    assert read_export(tmp_path / "out.csv").labels == given
    assert write_labels_csv(site, io.StringIO(), history=True) == len(given) + 1
