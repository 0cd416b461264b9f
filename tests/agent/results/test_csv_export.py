import csv
import errno
import os

import pytest

from agent.results import csv_export
from birads.period import Period
from store.queue import Priority
from store.site.spool import Arrival
from tests.support.daemons import densa_in_process, densa_json
from tests.support.images import study
from tests.support.records import Woman, report, send
from tests.support.results import assessed
from tests.support.ris import C, label, tell

ANNA, BERTA = Woman("1001", "Adler^Anna", "19600101"), Woman("1002", "Bauer^Berta", "19700202")


def _export(site, *options, status=0, out=None):
    out = out or site.home.with_name("results.csv")
    command = ("results", "export", "--out", out, "--home", site.home, *options)
    done = densa_in_process(*command, status=status)
    if status:
        return done.stderr
    with out.open(newline="") as file:
        return list(csv.DictReader(file)), done.stdout


def _cells(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


def test_a_row_has_the_result_of_rest_beside_the_label(local_site, tmp_path):
    site, images = local_site.site, study("ACC1", "d")
    result = local_site.take(images[:3])
    label(site, {"ACC1": "c"})
    (row,), _ = _export(site)
    expected = {
        "accession_number": "ACC1",
        "study_date": str(result.study_date),
        "status": "assessed",
        "density": result.density,
        "score": str(result.score),
        "probability_c": str(result.probabilities["c"]),
        "right_density": result.breasts["right"].density,
        "label": "c",
        "label_source": "export",
        "label_influenced": "no",
        "device": f"{images[0].Manufacturer} {images[0].ManufacturerModelName}",
        "kind": "2d",
        "model": result.model.id,
        "trained_on_patient": "no",
    }
    assert {name: row[name] for name in expected} == expected
    assert {"few_views", "forced_model"} <= {*row["marks"].split()}
    file = tmp_path / "results.csv"
    assert file.read_bytes().startswith(b"accession_number,")
    assert file.stat().st_mode & 0o777 == 0o600
    imported = densa_json("labels", "import", file, "--dry-run", "--home", site.home, status=1)
    assert (imported["labels"], len(imported["rejected"])) == ({}, 1)


def test_an_export_counts_as_shown_and_is_in_the_audit_log(site, monkeypatch):
    monkeypatch.setattr("agent.results.labelled_studies._BATCH", 4)
    monkeypatch.setattr("agent.results.csv_export._SHOWN_PER_TRANSACTION", 12)
    for number in range(14):
        assessed(site, f"A{number}")
    label(site, {"A0": "a"})
    assert _cells(_export(site, "--labelled")[0], "accession_number") == [("A0",)]
    label(site, {"A1": "a"})
    rows, printed = _export(site)
    assert [row["accession_number"] for row in rows] == [f"A{number}" for number in range(14)]
    assert "12 studies without a label" in printed
    label(site, {"A13": "a"})
    rows, _ = _export(site, "--labelled")
    assert _cells(rows, "label_influenced", "independent_label") == [("no", "a")] * 2 + [
        ("yes", "")
    ]
    assert [e["details"]["rows"] for e in site.audit.entries("results_exported")] == [1, 14, 3]
    home = ("--home", site.home)
    (line,) = densa_in_process("audit", "--accession", "A5", *home).stdout.splitlines()[1:]
    assert all(each in line for each in ("result_read", '"via": "export"', "12 studies"))
    assert "first shown" in densa_in_process("trace", "A5", *home).stdout


def test_a_withheld_result_leaves_nothing_in_its_row(local_site):
    site = local_site.site
    site.settings_file.change({"labels.withhold_share": 1})
    uid = local_site.take(study("ACC1")).study_instance_uid
    label(site, {"ACC1": "c"})
    (row,), _ = _export(site)
    assert (row["status"], row["reason"], row["label"]) == ("not_assessed", "withheld", "c")
    of_result = ("density", "score", "probability", "left", "right", "borderline", "marks", "model")
    assert {cell for name, cell in row.items() if name.startswith(of_result)} == {""}
    assert not site.studies.was_shown(uid)


def test_a_label_is_never_beside_another_womans_result(site):
    site.settings_file.change({"labels.language": "en"})
    assessed(site, "SHARED", "a", ANNA)
    assessed(site, "SHARED", "d", BERTA)
    label(site, {"SHARED": "b"})
    corrected = assessed(site, "CORRECTED", "a", ANNA, image="1.2.3")
    send(site, BERTA, "CORRECTED", study=corrected, image="1.2.3")
    for accession in ("SHARED", "CORRECTED"):
        tell(site, report(BERTA, accession, C))
    rows, printed = _export(site)
    assert _cells(rows, "density", "label") == [("a", ""), ("d", "c"), ("", "c")]
    assert "1 study is still pending. The daemon is not running." in printed


def test_only_a_study_of_one_patient_says_whether_she_has_opted_out(site):
    assessed(site, "ANNA", woman=ANNA)
    assessed(site, "BERTA", woman=BERTA)
    send(site, BERTA, "MIXED", study=send(site, ANNA, "MIXED"))
    densa_in_process("patients", "opt-out", ANNA.id, "--home", site.home)
    assert _cells(_export(site)[0], "opted_out") == [("yes",), ("no",), ("",)]


def test_studies_that_lacked_a_model_are_queued_and_counted_as_pending(local_site):
    site = local_site.site
    assessed(site, "PRIOR", None, result={"reason": "no_model", "model": None})
    (file := site.scratch / "object").write_bytes(b"unread")
    site.spool.accept(file, Arrival("1.2.3"), Priority.LIVE)
    summary = densa_json("results", "export", "--out", site.home / "a.csv", "--home", site.home)
    assert (summary["studies"], summary["pending"], summary["unread"]) == (1, 1, 1)
    assert site.queue.count("assess") == 1


def test_the_period_includes_both_of_its_days(site):
    for day in ("20240301", "20240131", "2024.02.15", "20240229", "20240201", ""):
        assessed(site, f"D{day}", day=day)

    def days(*options):
        return [row["study_date"] for row in _export(site, *options)[0]]

    february = ["2024-02-01", "2024-02-15", "2024-02-29"]
    assert days("--from", "2024-02-01", "--to", "20240229") == february
    assert (days("--to", "2024-01-31"), days("--from", "2024-03-02")) == (["2024-01-31"], [""])
    assert "earlier" in _export(site, "--from", "2024-02-02", "--to", "2024-02-01", status=2)
    assert days("--from", "2024-2-1", "--to", "2024-2-29") == february
    for unclear in ("01/02/2024", "2024111", "202411", "2024-02-30"):
        assert "Write it as 2024-01-31" in _export(site, "--from", unclear, status=2)


def test_no_cell_is_a_formula(site):
    for accession in ("=1+1", "@SUM(A1)", "\t-2", 'A;"=1', 'A,"B"\r\nC'):
        assessed(site, accession, manufacturer="+cmd", result={"score": 0})
    rows, _ = _export(site)
    numbers = [row["accession_number"] for row in rows]
    assert numbers == ["'=1+1", "'@SUM(A1)", "' -2", "A;'\"=1", 'A,"B"  C']
    assert {*_cells(rows, "device", "score")} == {("'+cmd", "0.0")}


def test_only_a_file_is_replaced_and_none_of_the_homes_own(site, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    (link := tmp_path / "link.csv").symlink_to(site.home / "densa.db")
    for out in (pipe, tmp_path, tmp_path / "absent" / "a.csv", "-"):
        assert "cannot be a file" in _export(site, out=out, status=1)
    for out in (site.home / "densa.toml", link):
        assert "Densa's home" in _export(site, out=out, status=1)


def test_an_export_that_fails_keeps_the_old_file_and_shows_nothing(site, tmp_path):
    def fill_the_disk(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (file := tmp_path / "old.csv").write_text("old")
    uid = assessed(site, "A")
    with pytest.raises(OSError, match="space"):
        csv_export.export_results(site, file, Period(), "test", on_row=fill_the_disk)
    assert (file.read_text(), site.studies.was_shown(uid)) == ("old", False)
