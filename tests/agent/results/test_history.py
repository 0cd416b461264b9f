import pytest

from agent.labels.patient_merge import merge_patients, unmerge_patients
from agent.results.history import history_of_patient, history_of_study
from birads.errors import ConflictError, InputError, NotFoundError
from birads.header import PatientId
from store.queue import Priority
from store.site.spool import Arrival
from tests.support.records import Woman, erase, send
from tests.support.results import assessed
from tests.support.ris import label

ANNA, BERTA = Woman("1001", "Adler^Anna", "19600101"), Woman("1002", "Bauer^Berta", "19700202")


def _numbers(history):
    return [each.result.accession_number for each in history.studies]


def _by_id(site, patient_id):
    return _numbers(history_of_patient(site, patient_id, "test"))


def _by_study(site, uid):
    return _numbers(history_of_study(site, uid, "test"))


def test_a_history_follows_merges_and_is_shown_and_audited(site):
    married = Woman("2001", "Meier^Anna", ANNA.born)
    first = assessed(site, "FIRST", "c", ANNA, day="20220101")
    assessed(site, "LAST", "b", married, day="20240101")
    other = assessed(site, "OTHER", "d", BERTA)
    label(site, {"FIRST": "d"})
    ids = PatientId(id=ANNA.id), PatientId(id=married.id)
    merge_patients(site, *ids, source="test")

    last, earlier = history_of_patient(site, ANNA.id, "token viewer").studies
    assert (last.result.density, last.label, earlier.result.density) == ("b", None, "c")
    assert earlier.label.model_dump() == {"density": "d", "source": "export", "influenced": False}
    assert (site.studies.was_shown(first), site.studies.was_shown(other)) == (True, False)
    (entry,) = (each["details"] for each in site.audit.entries("result_read"))
    assert (entry["by"], entry["via"], len(entry["studies"])) == ("token viewer", "history", 2)
    assert _by_id(site, f"{married.id}^^^HOSPITAL") == _by_study(site, first) == ["LAST", "FIRST"]
    unmerge_patients(site, *ids)
    assert (_by_id(site, married.id), _by_study(site, first)) == (["LAST"], ["FIRST"])
    erase(site, ANNA.id)
    assert _by_id(site, ANNA.id) == _by_id(site, "nobody") == []
    with pytest.raises(NotFoundError):
        _by_study(site, first)


def test_the_label_of_a_pending_study_is_audited(site):
    uid = send(site, ANNA, "A")
    label(site, {"A": "d"})
    (entry,) = history_of_patient(site, ANNA.id, "test").studies
    assert (entry.result.status, entry.label.density) == ("pending", "d")
    audited = [each["details"]["studies"] for each in site.audit.entries("result_read")]
    assert (audited, site.studies.was_shown(uid)) == ([[site.studies.get(uid).reference]], False)


def test_a_withheld_result_stays_withheld(site):
    site.settings_file.change({"labels.withhold_share": 1})
    uid = assessed(site, "A", "d", ANNA)
    for history in (history_of_patient(site, ANNA.id, "test"), history_of_study(site, uid, "test")):
        assert [(e.result.reason, e.result.density) for e in history.studies] == [
            ("withheld", None)
        ]
    assert not site.studies.was_shown(uid)


def test_an_id_is_never_taken_for_that_of_another_issuer(site):
    north = assessed(site, "NORTH", woman=ANNA, issuer="N")
    assert (_by_id(site, ANNA.id), _by_id(site, f"{ANNA.id}^^^S")) == (["NORTH"], [])
    assessed(site, "NONE", woman=Woman(ANNA.id))
    with pytest.raises(InputError, match="ISSUER"):
        _by_id(site, ANNA.id)
    assessed(site, "SOUTH", woman=BERTA, issuer="S")
    with pytest.raises(InputError, match="ISSUER"):
        _by_id(site, BERTA.id)
    found = [_by_id(site, f"{ANNA.id}^^^{issuer}") for issuer in ("N", "", "S", "unknown")]
    assert (found, _by_study(site, north)) == ([["NORTH"], ["NONE"], [], []], ["NORTH"])


def test_a_placeholder_links_no_studies(site):
    uids = [assessed(site, each, woman=Woman("UNKNOWN")) for each in "AB"]
    assert [_by_study(site, uid) for uid in uids] == [["A"], ["B"]]
    for patient_id in ("UNKNOWN", "000", " ", "^^^ISSUER"):
        with pytest.raises(InputError, match="placeholder"):
            _by_id(site, patient_id)


def test_two_women_with_one_id_are_kept_apart(site):
    annas = assessed(site, "ANNA", woman=ANNA)
    assessed(site, "BERTA", woman=Woman(ANNA.id, BERTA.name, BERTA.born))
    with pytest.raises(ConflictError, match="one of her studies"):
        _by_id(site, ANNA.id)
    assert _by_study(site, annas) == ["ANNA"]
    assert _by_study(site, assessed(site, "NAMELESS", woman=Woman(ANNA.id))) == ["NAMELESS"]


def test_a_study_of_two_patients_is_in_nobodys_history(site):
    assessed(site, "OWN", woman=ANNA)
    mixed = send(site, BERTA, "MIXED", study=assessed(site, "MIXED", woman=ANNA))
    assert (_by_id(site, ANNA.id), _by_id(site, BERTA.id)) == (["OWN"], [])
    with pytest.raises(ConflictError, match="different patients"):
        _by_study(site, mixed)


def test_a_corrected_study_brings_no_density_to_its_new_patient(site):
    uid = assessed(site, "A", "d", ANNA, image="1.2.3")
    send(site, BERTA, "A", study=uid, image="1.2.3")
    (entry,) = history_of_patient(site, BERTA.id, "test").studies
    assert (entry.result.status, entry.result.density, _by_id(site, ANNA.id)) == (
        "pending",
        None,
        [],
    )


def test_a_study_that_is_still_in_the_spool_is_pending(site):
    (file := site.scratch / "object").write_bytes(b"unread")
    site.spool.accept(file, Arrival("1.2.3", "A"), Priority.LIVE)
    assert [e.result.status for e in history_of_study(site, "1.2.3", "test").studies] == ["pending"]
