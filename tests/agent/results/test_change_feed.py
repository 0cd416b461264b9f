import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.home.site import Site
from agent.labels.patient_merge import merge_patients
from agent.labels.reader_category import set_reader_label
from agent.privacy.erasure import scrub_database
from agent.results.change_feed import read_changes, update_change_log
from birads.density import Density
from birads.errors import GoneError, InputError
from birads.header import PatientId
from tests.support.backups import back_up, configure_backups, restore
from tests.support.records import Woman, erase, report, send
from tests.support.results import assess, assessed
from tests.support.ris import C, label, tell
from tests.support.traces import holders

ANNA, BERTA = Woman("ANNA1", "Adler^Anna", "19600101"), Woman("BERTA2", "Bauer^Berta", "19700202")


class Subscriber:
    def __init__(self, site, cursor=None, limit=2):
        self.site, self.cursor, self.limit = site, cursor, limit

    def changes(self):
        found, more = [], True
        while more:
            page = read_changes(self.site, self.cursor, self.limit, "test")
            assert len(page.changes) <= self.limit
            found, self.cursor, more = found + page.changes, page.cursor, page.more
        return found

    def news(self):
        """Each change as its accession number, outcome and label."""
        return [
            "removed"
            if each.removed
            else (
                each.result.accession_number,
                each.result.density or each.result.reason or each.result.status,
                each.label and each.label.density,
            )
            for each in self.changes()
        ]


def test_results_revisions_and_labels_come_once_and_in_order(site):
    feed = Subscriber(site)
    assert feed.news() == []
    uids = [assessed(site, f"A{number}", each) for number, each in enumerate("abc")]
    waiting = send(site, ANNA, "WAITS")
    assert feed.news() == [("A0", "a", None), ("A1", "b", None), ("A2", "c", None)]
    assert [site.studies.was_shown(each) for each in (*uids, waiting)] == [True] * 3 + [False]
    entries = len(site.audit.entries())
    assert (feed.news(), len(site.audit.entries())) == ([], entries)

    assess(site, uids[1], "d")
    update_change_log(site)
    label(site, {"A0": "b"})
    assess(site, uids[2], "c")  # the same again
    assert feed.news() == [("A1", "d", None), ("A0", "a", "b")]
    set_reader_label(site, uids[0], Density.C)
    assert [each.label.model_dump() for each in feed.changes()] == [
        {"density": "c", "source": "reader", "influenced": True}
    ]
    assert Subscriber(site).news() == [("A2", "c", None), ("A1", "d", None), ("A0", "a", "c")]


def test_a_subscriber_can_start_now_and_so_shows_no_earlier_result(site):
    earlier, feed = assessed(site, "EARLIER"), Subscriber(site, "now")
    assert feed.news() == []
    assessed(site, "LATER")
    assert (feed.news(), site.studies.was_shown(earlier)) == ([("LATER", "b", None)], False)


def test_a_result_is_withdrawn_as_soon_as_it_may_be_another_womans(site):
    feed, uid = Subscriber(site), assessed(site, "A", "d", ANNA)
    site.settings_file.change({"labels.language": "en"})
    tell(site, report(ANNA, "A", C))
    assert feed.news() == [("A", "d", "c")]
    send(site, BERTA, "A", study=uid)
    assert feed.news() == [("A", "pending", None)]
    assess(site, uid, None, reason="patient_mismatch")
    assert feed.news() == [("A", "patient_mismatch", None)]
    merge_patients(site, PatientId(id=BERTA.id), PatientId(id=ANNA.id), source="test")
    assess(site, uid, "d")
    assert feed.news() == [("A", "d", "c")]


def test_a_result_comes_again_when_it_is_no_longer_withheld(site):
    site.settings_file.change({"labels.withhold_share": 1})
    feed, uid = Subscriber(site), assessed(site, "A", "d")
    (change,) = feed.changes()
    assert (change.result.reason, change.result.model, change.result.images) == (
        "withheld",
        None,
        (),
    )
    assert (feed.news(), site.studies.was_shown(uid)) == ([], False)
    site.settings_file.change({"labels.withhold_share": 0})
    assert feed.news() == [("A", "d", None)]
    site.settings_file.change({"labels.withhold_share": 1})
    assert feed.news() == []


def test_a_result_that_is_withheld_after_it_was_logged_stays_hidden(site):
    assessed(site, "A", "d")
    update_change_log(site)
    site.settings_file.change({"labels.withhold_share": 1})
    assert Subscriber(site).news() == [("A", "withheld", None)]


def test_an_erased_study_leaves_only_its_reference(site):
    feed, uid = Subscriber(site), assessed(site, "ANNAS-NUMBER", "d", ANNA)
    (told,) = feed.changes()
    send(site, ANNA, "NEVER-TOLD")
    erase(site, ANNA.id)
    expected = [{"reference": told.reference, "removed": True, "result": None, "label": None}]
    for subscriber in (feed, Subscriber(site)):
        assert [each.model_dump() for each in subscriber.changes()] == expected
    assessed(site, "NEXT")
    assert feed.news() == [("NEXT", "b", None)]
    scrub_database(site.db, site.shared_state)
    assert holders(site.home, uid, "ANNAS-NUMBER", "NEVER-TOLD") == []


def test_a_study_that_stays_only_for_its_withdrawal_counts_as_removed(site):
    feed, uid = Subscriber(site), assessed(site, "A", "d", ANNA)
    feed.changes()
    entry = {
        "kind": "hl7",
        "sop_class": "",
        "accession": "A",
        "fingerprint": "",
        "hold_reason": None,
    }
    site.outbox.add(uid, 1, patient="another woman", **entry)
    site.db.execute("UPDATE outbox SET state = 'sent'")
    erase(site, ANNA.id)
    assert site.studies.get(uid)
    assert feed.news() == ["removed"]
    site.db.execute("DELETE FROM queue")
    assert site.eraser.remove_emptied_studies([]) == 1
    assert feed.news() == []


@pytest.mark.slow
def test_a_restore_refuses_only_the_cursors_that_are_newer_than_its_backup(site, tmp_path):
    destination, feed = configure_backups(site, tmp_path), Subscriber(site)
    assessed(site, "KEPT")
    feed.changes()
    before = feed.cursor
    back_up(site)
    assessed(site, "LOST")
    feed.changes()
    site.db.close()
    restore(destination, site.home)
    feed.site = restored = Site(site.home)
    for number in range(3):
        assessed(restored, f"NEW{number}")
    assert [each[0] for each in Subscriber(restored, before).news()] == ["NEW0", "NEW1", "NEW2"]
    with pytest.raises(GoneError, match="without a cursor"):
        feed.changes()


def test_a_changed_cursor_is_refused(site):
    assessed(site, "A")
    cursor = read_changes(site, None, 1, "test").cursor

    @settings(max_examples=60)
    @given(
        st.integers(0, len(cursor)), st.integers(0, 2), st.text("0123456789abcdef-\n ", max_size=18)
    )
    def check(at, cut, text):
        if (changed := cursor[:at] + text + cursor[at + cut :]) != cursor:
            with pytest.raises((InputError, GoneError)):
                read_changes(site, changed, 1, "test")

    check()


_WRITER = """
import sys
from pathlib import Path
from agent.home.site import Site
from agent.results.change_feed import update_change_log
from tests.support.results import assess, assessed

site = Site(Path(sys.argv[1]))
for number in range(40):
    uid = assessed(site, f"{sys.argv[2]}{number}", "a")
    for density in "bcd"[: number % 4]:
        update_change_log(site)
        assess(site, uid, density)
"""


@pytest.mark.slow
def test_with_several_writing_processes_nothing_is_skipped_or_repeated(site, request):
    writers = [
        subprocess.Popen(
            [sys.executable, "-c", _WRITER, site.home, name], cwd=request.config.rootpath
        )
        for name in "XYZ"
    ]
    feeds, read = [Subscriber(site, limit=limit) for limit in (1, 50)], [[], []]
    is_running = True
    while is_running:
        is_running = any(each.poll() is None for each in writers)
        for feed, news in zip(feeds, read, strict=True):
            news += feed.news()
    assert [each.returncode for each in writers] == [0, 0, 0]
    final = {f"{name}{number}": "abcd"[number % 4] for name in "XYZ" for number in range(40)}
    for news in read:
        assert len(set(news)) == len(news)
        assert {accession: density for accession, density, _ in news} == final
