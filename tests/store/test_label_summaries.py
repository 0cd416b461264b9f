"""The kept counts always equal a count from scratch, and take no more work as a site grows."""

import json
import random
import sqlite3
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from agent.daemon.site import run_site
from agent.health.status import read_site_status
from agent.home.site import Site
from agent.home.state_keys import LAST_CLEAN_CHECK
from agent.labels.label_status import read_label_status
from agent.privacy.erasure import erase_patients
from birads.decoded_image import DecodedImage
from birads.density import Density
from birads.errors import InputError
from birads.header import ImageHeader, PatientId
from birads.label import Label, LabelSource, ReportStatus
from birads.patient_matching import PatientEvidence
from birads.reasons import Reason
from birads.split import Split
from store.site import label_summaries
from store.site.backfills import BackfillStudy
from store.site.label_summaries import SummaryRefresher, has_unmarked_changes
from tests.support.daemons import RunningSite, densa_json, eventually
from tests.support.records import Woman, erase, send
from tests.support.recount import assert_counts_are_right

UIDS = ["1.2.0", "1.2.1", "1.2.2", "1.2.3", "1.2.3\x004"]
NUMBERS = ["7", "007", "r1", "R1", "Ü2", "R3"]
IDS = ["P1", "P2", "P3", "P4", "P5", "P6"]
DERIVED = ("study_summaries", "person_summaries", "waiting_labels", "stale_summaries", "row_counts")


def _refresh(site):
    SummaryRefresher(site.db).catch_up()


def _stale(site):
    return site.db.value("SELECT count(*) FROM stale_summaries")


class Changes:
    """Every kind of write, on so few names that they keep colliding."""

    def __init__(self, site, seed):
        self.site, self.random = site, random.Random(seed)
        self.pick = self.random.choice

    def any(self):
        often = [self.image, self.label] * 5 + [self.export, self.merge, self.unmerge, self.show]
        seldom = [self.age, self.opt_out, self.erase, self.expire, self.undo, self.interrupt]
        seldom += [self.setting, self.mismatch, self.job, self.issuer, self.backfill, self.forget]
        with suppress(InputError):
            self.pick(often * 2 + seldom)()

    def patient(self, ids=IDS):
        return self.site.patients.pseudonym("", self.pick(ids))

    def image(self):
        """Most are filed as usual, so that many studies are of one patient."""
        number = self.random.randrange(len(UIDS))
        usual = (IDS[number], NUMBERS[number], "Abel^Ann")
        other = (self.pick([*IDS, "UNKNOWN"]), self.pick([*NUMBERS, None]), "Birk^Bea")
        patient, accession, name = (
            one if self.random.random() < 0.75 else two
            for one, two in zip(usual, other, strict=True)
        )
        image = f"1.3.{self.pick([number] * 4 + [*range(8)])}"
        day = self.pick(["20240101", "20240101", "20250101"])
        send(self.site, Woman(patient, name), accession, UIDS[number], image, day)

    def _label(self, source):
        accession = self.pick([*NUMBERS, "07", None])
        stated = PatientEvidence.of(name=self.pick(["Abel^Ann", "Birk^Bea"]))
        return Label(
            self.pick([*Density, None] if source is LabelSource.HL7 else [*Density]),
            source,
            accession,
            self.pick(UIDS + [None] * 10 * bool(accession)),
            loose=self.pick([True, False]),
            race=self.pick([None, "asian", "white"]),
            status=self.pick([*ReportStatus]) if source is LabelSource.HL7 else None,
            patient=self.pick([None, self.patient(), self.patient(["RIS1", "RIS2"])]),
            evidence=self.pick([None, None, self.site.patients.keyed(stated).text]),
        )

    def label(self):
        self.site.labels.add(self._label(self.pick([*LabelSource])))

    def export(self):
        self.site.labels.add_export([self._label(LabelSource.EXPORT) for _ in range(3)])

    def undo(self):
        self.site.labels.undo_import()

    def interrupt(self):
        """What an undo leaves that is killed after its first write."""
        self.site.db.execute(
            "INSERT OR IGNORE INTO unfinished_imports SELECT max(import) FROM labels"
        )

    def merge(self):
        self.site.patients.merge(*(self.patient([*IDS, "RIS1"]) for _ in range(2)), "test")

    def unmerge(self):
        for one in [*IDS, "RIS1"]:
            self.site.patients.unmerge(PatientId(id=one), PatientId(id=self.pick(IDS)))

    def show(self):
        """Also in the past, which makes the labels that came since then influenced."""
        self.site.studies.mark_shown(self.pick(UIDS))
        self.site.db.execute(
            "UPDATE studies SET shown_at = '2020' WHERE uid = ?", [self.pick(UIDS)]
        )

    def age(self):
        for uid in UIDS:
            self.site.studies.keep_age(uid, self.pick([45, 49, 93]))

    def forget(self):
        self.site.labels.forget_subgroups()

    def opt_out(self):
        self.site.withdrawals.note(self.pick(["opt_out", "opt_in"]), [self.patient()])

    def erase(self):
        patients = self.site.patients.identities(self.patient())
        erase_patients(self.site, [patients], "test")
        self.site.withdrawals.note("readmit", patients, self.site.withdrawals.names_of(patients))

    def expire(self):
        self.site.eraser.expire(datetime.now(UTC) + timedelta(days=1), 1)

    def setting(self):
        influenced = self.pick(["training", "everywhere", "nowhere"])
        self.site.settings_file.change({"labels.influenced": influenced})

    def mismatch(self):
        self.site.images.mark_mismatched(self.pick(UIDS))

    def job(self):
        self.site.cohorts.record("job", Split.TRAIN, self.site.cohorts.select(self.pick([*Split])))

    def issuer(self):
        """With a second issuer, no source's IDs are comparable."""
        if not self.site.db.execute("DELETE FROM issuers WHERE name = 'other'"):
            self.site.db.execute("INSERT INTO issuers VALUES ('other')")

    def backfill(self):
        backfills = self.site.backfills
        backfills.create("{}", ["{}", "{}"], map(BackfillStudy, UIDS))
        backfills.record_attempt(backfills.latest().id, self.pick(UIDS), "fetched")


@pytest.mark.parametrize(
    "seeds", [range(2), pytest.param(range(2, 50), marks=pytest.mark.slow)], ids=["few", "many"]
)
def test_the_counts_equal_a_recount_after_any_history(tmp_path, monkeypatch, seeds):
    monkeypatch.setattr("store.site.labels.YIELD_SECONDS", 0)
    for seed in seeds:
        values = {"site": "test", "labels.subgroups": True}
        keys = Site.create(tmp_path / str(seed), values, split_key=str(seed)).keys
        (keys / "pseudonym.key").write_text(str(seed))
        site = Site(keys.parent)
        site.db.value("PRAGMA synchronous = OFF")
        _live_through(site, Changes(site, seed), monkeypatch)
        site.db.close()


def _live_through(site, changes, monkeypatch):
    refresher = SummaryRefresher(site.db)
    store = refresher._store

    def store_after_another_write(*batch):
        if changes.random.random() < 0.1:
            changes.any()
        return store(*batch)

    monkeypatch.setattr(refresher, "_store", store_after_another_write)
    for _ in range(80):
        changes.any()
        assert_counts_are_right(site)
        monkeypatch.setattr(label_summaries, "BATCH", changes.pick([2, 500, 500]))
        refresher.step()
    _refresh(site)
    assert (_stale(site), has_unmarked_changes(site.db)) == (0, False)
    assert_counts_are_right(site)


def _add_labelled(site, numbers):
    """Each number gives a labelled study, one without a label, and a label without a study."""
    picture = np.zeros((2, 2), np.uint16)
    with site.db.transaction(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(site.pictures, "save", lambda *_: 1)
        for number in numbers:
            for name in (f"A{number}", f"UNLABELLED{number}"):
                header = ImageHeader(
                    sop_instance_uid=f"image {name}",
                    study_instance_uid=f"study {name}",
                    accession_number=name,
                    patient=PatientId(id=name),
                )
                site.images.add(DecodedImage(header, picture), lambda _: None)
            for name in (f"A{number}", f"WAITING{number}"):
                site.labels.add(Label(Density.B, LabelSource.EXPORT, name))


@contextmanager
def _counting_steps(site):
    """Count the instructions of SQLite's virtual machine, including those of triggers."""
    steps, connection = [], site.db._connection().conn
    connection.set_progress_handler(lambda: steps.append(1), 1)
    yield steps
    connection.set_progress_handler(None, 1)


def test_reports_and_writes_take_no_more_work_at_a_larger_site(site):
    site.settings_file.change({"validation.min_patients": 2})

    def work(name):
        _refresh(site)
        old, new = (site.patients.pseudonym("", each) for each in (f"OLD{name}", f"NEW{name}"))
        actions = {
            "image": lambda: send(site, Woman(f"OLD{name}"), name),
            "import": lambda: site.labels.add_export([Label(Density.A, LabelSource.EXPORT, name)]),
            "merge": lambda: site.patients.merge(old, new, "test"),
            "status": lambda: read_site_status(site),
            "labels status": lambda: read_label_status(site),
            "refresh": lambda: _refresh(site),
        }
        found = {}
        for action, run in actions.items():
            with _counting_steps(site) as steps:
                run()
            found[action] = len(steps)
        return found

    _add_labelled(site, range(30))
    small = work("SMALL")
    _add_labelled(site, range(30, 330))
    large = work("LARGE")
    assert {name: steps for name, steps in large.items() if steps > small[name] + 200} == {}
    assert read_site_status(site).patients_needed == 0


def test_a_large_import_and_its_undoing_count_at_once(site):
    _add_labelled(site, range(25))
    _refresh(site)
    names = [*(f"X{number}" for number in range(1100)), *(f"UNLABELLED{n}" for n in range(25))]
    site.labels.add_export(Label(Density.C, LabelSource.EXPORT, name) for name in names)
    for labelled in (50, 25):
        assert has_unmarked_changes(site.db)
        while SummaryRefresher(site.db).step():
            assert site.cohorts.count()[0] == labelled
        assert_counts_are_right(site)
        site.db.execute("INSERT OR IGNORE INTO unfinished_imports SELECT max(import) FROM labels")


def test_studies_are_matched_again_when_a_sources_ids_become_comparable(site):
    def report(accession, patient):
        patient = site.patients.pseudonym("", patient)
        site.labels.add(Label(Density.A, LabelSource.HL7, accession, patient=patient))

    for name in ("ONE", "TWO"):
        send(site, Woman(name), name)
    report("ONE", "STRANGER")
    _refresh(site)
    assert site.cohorts.count()[0] == 1
    report("TWO", "TWO")
    for _ in ("before the refresh", "after it"):
        assert read_label_status(site).conflicts["other_patient"].examples == ["ONE"]
        assert_counts_are_right(site)
        _refresh(site)


@pytest.mark.parametrize("obstacle", ["read-only", "locked"])
def test_the_counts_are_current_while_nothing_can_be_written(site, obstacle):
    _add_labelled(site, range(3))
    with closing(sqlite3.connect(site.home / "densa.db")) as other:
        if obstacle == "locked":
            other.execute("BEGIN IMMEDIATE")
        else:
            site.db.value("PRAGMA query_only = ON")
        stale = _stale(site)
        assert not SummaryRefresher(site.db).step()
        assert (read_site_status(site).studies.labelled, _stale(site)) == (3, stale)
        assert_counts_are_right(site)


@pytest.mark.parametrize("command", [["status"], ["labels", "status"]])
def test_without_a_daemon_a_command_works_off_a_backlog(site, monkeypatch, command):
    monkeypatch.setattr(label_summaries, "BATCH", 2)
    _add_labelled(site, range(3))
    densa_json(*command, "--home", site.home)
    assert _stale(site) == 0


def test_the_daemon_stores_the_summaries_and_the_time_of_its_check(tmp_path):
    site = Site(RunningSite(tmp_path / "home").home)
    _add_labelled(site, range(3))
    with run_site(site):
        eventually(lambda: not _stale(site) and site.shared_state.get(LAST_CLEAN_CHECK))
    assert_counts_are_right(site)


@pytest.mark.parametrize("is_refreshed", [True, False])
def test_an_erasure_leaves_nothing_in_the_summaries_or_their_marks(site, is_refreshed):
    uid, patient = send(site, Woman("HER"), "HERS1"), site.patients.pseudonym("", "HER")
    site.studies.keep_age(uid, 61)
    for accession in ("HERS1", "HERS2"):
        site.labels.add(Label(Density.A, LabelSource.HL7, accession, race="asian", patient=patient))
    if is_refreshed:
        _refresh(site)

    def derived():
        return {table: site.db.rows(f"SELECT * FROM {table}") for table in DERIVED}

    assert all(each in json.dumps(derived()) for each in (uid, patient, "HERS2"))
    erase(site, "HER")
    assert derived() == {table: [] for table in DERIVED}


def test_forgetting_the_subgroups_clears_the_summaries_too(site):
    site.studies.keep_age(send(site, Woman("HER"), "HERS"), 61)
    site.labels.add(Label(Density.A, LabelSource.EXPORT, "HERS", race="asian"))
    _refresh(site)
    sql = """SELECT race, age FROM study_summaries UNION ALL
             SELECT name, value FROM row_counts WHERE name IN ('study race', 'study age')"""
    assert len(site.db.rows(sql)) == 3
    site.labels.forget_subgroups()
    assert site.db.rows(sql) == []


def test_a_study_that_is_set_aside_has_no_summary(site):
    site.labels.add(Label(Density.A, LabelSource.EXPORT, "HERS"))
    uid = send(site, Woman("HER"), "HERS")
    _refresh(site)
    site.images.mark_mismatched(uid)
    _refresh(site)
    assert site.catalogue.count_by_reason() == {Reason.PATIENT_MISMATCH: 1, None: 0}
    assert site.cohorts.count() == (0, dict.fromkeys(Split, 0))


def test_a_merge_and_its_undoing_reach_studies_that_no_label_links_to_her(site):
    """One study has both IDs and no number. Two others share a number."""
    for name in ("OLD", "NEW"):
        send(site, Woman(name), None, "1.2.1")
        send(site, Woman(name), "SHARED")
    site.labels.add(Label(Density.A, LabelSource.EXPORT, study_uid="1.2.1"))
    site.labels.add(Label(Density.A, LabelSource.EXPORT, "SHARED"))
    ids = PatientId(id="OLD"), PatientId(id="NEW")
    _refresh(site)
    site.patients.merge(*site.patients.resolve(*ids), "test")
    assert site.cohorts.count()[0] == 3
    _refresh(site)
    site.patients.unmerge(*ids)
    assert site.cohorts.count()[0] == 0
