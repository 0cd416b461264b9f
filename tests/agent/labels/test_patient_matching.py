"""Whose record is it? The rule, and its use for images, labels and merges."""

from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.home.site import Site
from agent.labels.file_import import import_labels
from agent.labels.label_status import read_label_status
from agent.labels.reader_category import set_reader_label
from agent.privacy import erasure
from agent.privacy.patient_lookup import pseudonyms_by_accession
from agent.privacy.research_opt_out import opt_out_patient
from birads.density import Density
from birads.errors import ConflictError, InputError, RefusedError
from birads.patient_matching import PatientEvidence, are_of_several_patients, is_placeholder_id
from birads.result import Result
from ris_bridge.exports.layout import ExportLayout
from store.site.placeholders import PLACEHOLDERS_DUE
from tests.support.daemons import densa_in_process
from tests.support.images import enter
from tests.support.records import LAST_YEAR, TODAY, Woman, erase, report, send
from tests.support.ris import B, C, a40, densities, header, label, tell
from tests.support.traces import holders

ANN, BEA = Woman("1001", "Abel^Ann", "19600102"), Woman("2002", "Birk^Bea", "19710304")


@pytest.fixture
def site(site):
    site.settings_file.change({"labels.language": "en"})
    return site


@pytest.fixture
def load(site, tmp_path):
    def load(heading, *rows):
        (tmp_path / "labels.csv").write_text("\n".join((heading, *rows)))
        return import_labels(
            site, tmp_path / "labels.csv", ExportLayout(), dry_run=False, progress=lambda *_: None
        )

    return load


def _conflicts(site):
    return set(read_label_status(site).conflicts)


def _persons(site):
    return {study.accession: study.person for study in site.label_matches.studies()}


@pytest.mark.parametrize(
    ("patient_id", "name", "born", "is_another"),
    [
        ("", "MUELLER^ANNA^MARIE", 1960, False),
        ("", "Anna^Muller", 1960, False),
        ("", "Müller-Berg^Anna", None, False),
        ("", "=ミュラー^アンナ", 1960, False),
        ("", "UNKNOWN", 1900, False),
        ("", "Müller^Eva", 1960, True),
        ("UNKNOWN", "Müller^Anna", 1961, True),
        ("7", "Berg^Anna", 1960, False),
        ("7", "Müller^Anna", 1961, False),
        ("7", "Berg^Eva", 1961, True),
        ("7", "Berg^Eva", None, True),
        ("7", "Berg^Anna", None, False),
    ],
)
def test_an_id_outweighs_one_attribute_and_without_one_each_counts(
    patient_id, name, born, is_another
):
    her = PatientEvidence.of(patient_id, "Müller^Anna", [date(1960, 1, 1)])
    other = PatientEvidence.of(patient_id, name, [born and date(born, 1, 1)])
    assert are_of_several_patients([her, other]) == is_another


def test_what_is_a_placeholder():
    assert all(
        map(is_placeholder_id, ("", " ", "-", "Unknown", "NO_ID", "n/a", "0000", "99999999"))
    )
    assert not any(map(is_placeholder_id, ("X", "9", "999", "10", "UNKNOWN7", "山田")))


@given(st.text(), st.text(), st.dates(), st.dates())
def test_stored_evidence_is_read_back_and_agrees_with_itself(site, number, name, born, studied):
    keyed = site.patients.keyed(PatientEvidence.of(number, name, [born], [studied]))
    assert PatientEvidence.stored(keyed.text) == keyed
    assert not {",", ";"} & {*keyed.text}


def test_a_placeholder_links_no_studies_and_names_nobody(site):
    for number in "12":
        send(site, Woman("UNKNOWN", "Doe^Jane"), f"A{number}")
    assert len({*_persons(site).values()}) == 2
    assert tell(site, a40("UNKNOWN", "1001")) == "AE"
    with pytest.raises(InputError, match="--accession"):
        erase(site, "UNKNOWN")
    assert site.eraser.stored_data(pseudonyms_by_accession(site, "A1")).images == 1


def test_studies_that_a_placeholder_has_linked_are_separated(site, monkeypatch):
    with monkeypatch.context() as patch:
        for module in ("birads.split", "store.site.patients"):
            patch.setattr(f"{module}.is_placeholder_id", lambda text: not text)
        for number in "12":
            enter(site, f"A{number}", "Unknown", issuer="H")
    (shared,) = {*_persons(site).values()}
    site.db.execute("INSERT INTO job_patients VALUES ('job', ?, 'train')", [shared])
    site.shared_state.set(PLACEHOLDERS_DUE, True)
    persons = {*_persons(Site(site.home)).values()}
    assert len(persons - {shared}) == 2
    assert site.cohorts.used_by("job", ["train"]) >= persons


def test_neither_a_name_nor_a_birth_date_is_kept_readable(site, load):
    send(site, ANN, "R1")
    tell(site, report(ANN, "R1", C))
    load("accession,MRN,DOB,density", "R1,1001,1960-01-02,c")
    assert holders(site.home, "Abel", "1960-01-02", "19600102") == []


@pytest.mark.parametrize("first", ["never sent", "stored", "erased"])
@pytest.mark.parametrize("source", ["export", "report"])
def test_last_years_label_for_a_reused_number_is_not_hers(site, load, source, first):
    if first != "never sent":
        send(site, ANN, "R200", day=LAST_YEAR)
    if first == "erased":
        erase(site, ANN.id)
    for _ in ("before her images", "and again after them"):
        if source == "export":
            load("accession,Patient ID,Exam date,density", f"R200,{ANN.id},{LAST_YEAR},c")
        else:
            tell(site, report(Woman(ANN.id), "R200", C, LAST_YEAR))
        hers = send(site, BEA, "R200")
        joined = site.label_matches.study(hers).labels
        assert (joined.chosen, bool(joined.conflict)) == (None, first != "erased")
    tell(site, report(BEA, "R200", B))
    assert site.label_matches.study(hers).labels.chosen.label.density == "b"


@pytest.mark.parametrize(
    ("stated", "day", "is_hers"),
    [
        (Woman("RIS-7", "ABEL^ANN^M", ANN.born), TODAY, True),
        (Woman("0001001"), "", True),
        (Woman(ANN.id, "Married^Ann", ANN.born), LAST_YEAR, True),
        (Woman("RIS-7", "Abel^Eva", ANN.born), TODAY, False),
        (Woman("RIS-7", ANN.name, BEA.born), TODAY, False),
        (Woman(""), LAST_YEAR, False),
        (Woman(ANN.id, BEA.name, BEA.born), TODAY, False),
    ],
)
def test_a_report_is_weighed_by_all_that_it_says(site, stated, day, is_hers):
    send(site, ANN, "R1")
    tell(site, report(stated, "R1", C, day))
    assert (bool(densities(site)), _conflicts(site) == {"other_patient"}) == (is_hers, not is_hers)


def test_a_merge_overrules_the_name_under_which_she_was_admitted(site):
    send(site, Woman("TRAUMA7", "Alpha^Female", "19500101"), "R1")
    tell(site, report(ANN, "R1", C))
    assert densities(site) == {}
    tell(site, a40("TRAUMA7", ANN.id))
    assert densities(site) == {"R1": "c"}


def test_one_id_that_agrees_shows_that_another_is_a_strangers(site, load):
    send(site, ANN, "R1")
    send(site, BEA, "R2")
    load("accession,MRN,density", f"R1,{ANN.id},a", "R2,3003,d")
    assert (densities(site), _conflicts(site)) == ({"R1": "a"}, {"other_patient"})


def test_a_label_cannot_be_older_than_its_study(site):
    label(site, {"R200": "d"})
    site.db.execute("UPDATE labels SET recorded_at = ?", [f"{LAST_YEAR[:4]}-01-01"])
    send(site, BEA, "R200")
    assert (densities(site), _conflicts(site)) == ({}, {"other_patient"})


def test_a_label_under_either_accession_number_joins_and_is_erased(site):
    uid = send(site, ANN, "LEFT1")
    send(site, ANN, "RIGHT1", study=uid)
    for number, density in (("LEFT1", "a"), ("RIGHT1", "b")):
        label(site, {number: density})
        assert site.label_matches.study(uid).labels.chosen.label.density == density
        assert (site.studies.with_accession(number), site.worklist.by_number(number)) == (
            [uid],
            {uid},
        )
    assert not list(site.label_matches.without_study())
    erase(site, ANN.id)
    assert label(site, {"LEFT1": "a", "RIGHT1": "b"}) == 0


@pytest.mark.parametrize(
    ("first", "second"),
    [(ANN, BEA), (ANN, Woman(ANN.id, BEA.name, BEA.born)), (Woman("", "Ann"), Woman("", "Bea"))],
)
def test_a_readers_category_never_passes_to_another_womans_images(site, first, second):
    uid = send(site, first, "R1", image="1.1")
    set_reader_label(site, uid, Density.A)
    send(site, second, "R1", study=uid, image="1.2")
    with pytest.raises(ConflictError, match="different patients"):
        set_reader_label(site, uid, Density.D)
    send(site, first, "R2", image="1.1")
    assert densities(site) == {}


def test_a_readers_category_follows_the_images_through_a_correction(site):
    uid = send(site, ANN, "R1", image="1.1")
    set_reader_label(site, uid, Density.A)
    send(site, BEA, "R2", study=uid, image="1.1")
    erase(site, ANN.id)
    assert densities(site) == {"R2": "a"}


@pytest.mark.parametrize(("first", "second"), [("20620101", TODAY), (TODAY, "19000101")])
def test_an_impossible_time_does_not_keep_a_correction_out(site, first, second):
    send(site, ANN, "R1")
    tell(site, report(ANN, "R1", C, changed=first))
    tell(site, report(ANN, "R1", B, status="C", changed=second))
    assert densities(site) == {"R1": "b"}


@pytest.mark.parametrize("has_images", [True, False])
def test_only_like_identifier_types_pair(site, has_images):
    send(site, Woman("5711", BEA.name, BEA.born), "STRANGER")
    if has_images:
        send(site, Woman("X1"), "OLD")
    assert tell(site, a40("5711^^^^PI~X1^^^^MR", "X2^^^^MR~5712^^^^PI")) == "AA"
    send(site, Woman("X1"), "OLD")
    tell(site, report(ANN, "NEW", C, ids="5711^^^^PI~X2^^^^MR"))
    send(site, Woman("X2"), "NEW")
    assert densities(site) == {"NEW": "c"}
    erase(site, "X2")
    assert list(_persons(site)) == ["STRANGER"]


@pytest.mark.parametrize("known_by", ["her name", "the setting"])
def test_a_pacs_may_know_patients_by_another_identifier_type(site, known_by):
    send(site, Woman("5711", ANN.name, ANN.born), "OLD")
    send(site, Woman("5712"), "NEW")
    survivor = "X2^^^^MR~5712^^^^PI"
    if known_by == "the setting":
        site.settings_file.change({"hl7.identifier_type": "PI"})
    else:
        survivor += f"||{ANN.name}||{ANN.born}"
    assert tell(site, a40("X1^^^^MR~5711^^^^PI", survivor)) == "AA"
    assert len({*_persons(site).values()}) == 1


def test_a_merge_across_identifier_types_is_refused(site):
    assert tell(site, a40("5711^^^^PI", "X2^^^^MR")) == "AE"


@pytest.mark.parametrize("event", ["A18", "A30", "A34", "A36", "A47"])
def test_every_event_that_retires_a_patient_id_merges(site, event):
    send(site, ANN, "OLD")
    send(site, BEA, "NEW")
    assert tell(site, "\r".join([header(f"ADT^{event}"), f"PID|||{BEA.id}", f"MRG|{ANN.id}"]))
    assert len({*_persons(site).values()}) == 1


def test_a_result_of_a_newer_format_is_refused(site):
    uid = send(site, ANN, "R1")
    site.studies.add_result(uid, Result(study_instance_uid=uid, status="not_assessed"))
    site.db.execute("UPDATE results SET format = format + 1")
    with pytest.raises(RefusedError, match="newer Densa"):
        site.studies.latest_result(uid)


@pytest.mark.parametrize(
    ("retired", "survivor"),
    [
        ("1001^^^^PI", "X2^^^^MR~2002^^^^PI"),
        ("X1^^^HOSP^MR~1001^^^LAB^MR", "X2^^^HOSP^MR~2002^^^LAB^MR"),
    ],
)
def test_a_merge_in_another_numbering_leaves_strangers_apart(site, retired, survivor):
    send(site, ANN, "R1")
    send(site, BEA, "R2")
    assert tell(site, a40(retired, f"{survivor}||Cole^Cat||19550505")) == "AA"
    assert len({*_persons(site).values()}) == 2


def test_an_erasure_or_opt_out_under_a_placeholder_holds_once_she_has_an_id(site):
    erased, opted = (send(site, Woman("UNKNOWN"), f"R{n}", image=f"1.{n}") for n in "12")
    erasure.erase_patients(site, [pseudonyms_by_accession(site, "R1")], "test")
    opt_out_patient(site, pseudonyms_by_accession(site, "R2"), "test")
    send(site, ANN, "R1", erased, "1.1")
    send(site, BEA, "R2", opted, "1.2")
    assert (list(_persons(site)), site.cohorts.latest(9)) == (["R2"], [])


def test_a_study_without_stored_evidence_still_has_its_date(site):
    send(site, BEA, "R200")
    site.db.execute("UPDATE images SET evidence = NULL")
    tell(site, report(ANN, "R200", C, LAST_YEAR))
    assert _conflicts(site) == {"other_patient"}


def test_an_erasure_hands_no_label_to_the_next_who_has_the_number(site):
    label(site, {"R200": "d"})
    tell(site, report(ANN, "R200", C, LAST_YEAR))
    send(site, BEA, "R200")
    erase(site, ANN.id)
    assert densities(site) == {}


@pytest.mark.parametrize("her_id", [ANN.id, ""])
def test_erasing_a_stray_image_leaves_her_own_and_her_report(site, her_id):
    her = Woman(her_id, ANN.name, ANN.born)
    uid = send(site, her, "R1", image="1.1")
    tell(site, report(her, "R1", C))
    send(site, BEA, "R1", uid, "1.2")
    erase(site, BEA.id)
    send(site, her, "R1", uid, "1.1")
    assert (list(site.images.contents(uid)), bool(densities(site))) == (["1.1"], bool(her_id))


def test_a_reader_leaves_a_report_with_another_form_of_id_independent(site):
    uid = send(site, ANN, "R1")
    tell(site, report(Woman("RIS-7", ANN.name), "R1", C))
    site.studies.mark_shown(uid)
    set_reader_label(site, uid, Density.C)
    assert site.label_matches.study(uid).labels.independent.source == "hl7"


def test_a_readers_category_stays_when_one_image_leaves(site):
    uid = send(site, ANN, "R1", image="1.1")
    send(site, ANN, "R1", uid, "1.2")
    set_reader_label(site, uid, Density.A)
    send(site, BEA, "R1", uid, "1.2")
    send(site, BEA, "R2", image="1.2")
    assert densities(site) == {"R1": "a"}


@pytest.mark.parametrize("second", "ad")
def test_one_export_may_have_a_number_for_two_patients(site, load, second):
    old, new = send(site, ANN, "R200", day=LAST_YEAR), send(site, BEA, "R200")
    rows = f"R200,{ANN.id},a", f"R200,{BEA.id},{second}"
    assert [load("accession,MRN,density", *rows).stored for _ in "12"] == [2, 0]
    assert [site.label_matches.study(e).labels.chosen.label.density for e in (old, new)] == [
        "a",
        second,
    ]


def test_the_date_tells_apart_her_two_studies_with_one_number(site, load):
    old, new = send(site, ANN, "R200", "1.2.1", day=LAST_YEAR), send(site, ANN, "R200", "1.2.2")
    load("accession,MRN,study date,density", f"R200,{ANN.id},{LAST_YEAR},a")
    assert [bool(site.label_matches.study(each).labels.chosen) for each in (old, new)] == [
        True,
        False,
    ]


def test_a_merge_of_two_names_is_questioned(site):
    send(site, ANN, "R1")
    send(site, BEA, "R2")
    assert (
        "different names"
        in densa_in_process("patients", "merge", ANN.id, BEA.id, "--home", site.home).stdout
    )
