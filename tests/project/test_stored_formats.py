"""What a release has stored opens in every later one. The samples are phantoms."""

import shutil
import sqlite3
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path

import imagecodecs
import numpy as np
import pytest

from agent.backfill.progress import backfill_progress
from agent.backup.destination import BackupFolder, find_backup
from agent.backup.restore import restore_backup
from agent.backup.schedule import RoutineState
from agent.home.coordinator import CoordinatorHome
from agent.home.site import Site
from agent.participation.job_approval import list_job_approvals, policy_acceptance_problem
from birads.cohort import Example
from birads.density import Density
from birads.header import ImageSource
from birads.image_scores import ImageScores
from birads.manifest import Manifest
from birads.name_search import id_query, name_query
from birads.preprocess import preprocess
from birads.split import Split, split_of
from coordinator.job_history import JobFolder
from dicom_bridge.query_retrieve.search import StudyQuery
from federation.privacy.ledger import PrivacyLedger
from store.revocations import read_revocations
from store.site.label_summaries import SummaryRefresher
from store.site.studies import parse_result
from tests.support.daemons import densa_json
from tests.support.in_process_site import InProcessSite, mock_pacs
from tests.support.recount import assert_counts_are_right
from tests.support.ris import densities, label

FIRST, SECOND, FIFTH = (Path(__file__).parents[1] / "stored" / name for name in "125")
SECRET = "the sample's passphrase"


def _restore(sample, home):
    shutil.copytree(sample, home)
    with closing(sqlite3.connect(home / "densa.db")) as database:
        database.executescript((home / "densa.sql").read_text())
    return home


def test_a_site_opens_whole(tmp_path):
    site = Site(_restore(FIRST / "site", tmp_path / "home"))
    manifest = Manifest.parse((FIRST / "manifest.json").read_bytes())
    assert (site.settings.policy.min_cohort, site.membership().site) == (40, "north")
    assert site.tokens.authenticate("sample").name == "viewer"
    assert (len(site.audit.entries()), site.audit.first_broken_entry()) == (3, None)
    model = site.models.get(manifest.id)
    assert (model.state, model.validation.agreement.patients) == ("serving", 40)

    (example,) = [each for split in Split for each in site.cohorts.select(split)]
    assert example.density == "c"
    assert site.studies.latest_result(example.study).reason == "no_model"
    assert {each.reason for each in site.images.decoded_images(example.study)} == {
        None,
        "male_patient",
    }
    prepared = preprocess(site.pictures.load(example.picture), manifest.recipe).astype(int)
    assert abs(prepared - imagecodecs.png_decode((FIRST / "input.png").read_bytes())).mean() < 0.1


@pytest.mark.parametrize(
    ("sample", "reasons"), [(FIRST, ["no_model", "male_patient"]), (SECOND, [None])]
)
def test_status_and_trace_read_a_stored_site(sample, reasons, tmp_path):
    site = Site(_restore(sample / "site", tmp_path / "home"))
    assert densa_json("status", "--home", site.home)["images"]["usable"] == 1
    uid = site.db.value("SELECT uid FROM studies")
    (traced,) = densa_json("trace", uid, "--home", site.home)
    assert [each["reason"] for each in traced["images"]] == reasons


def test_a_waiting_result_and_a_backfill_go_on(decoders, tmp_path):
    local_site = InProcessSite(
        Site(_restore(SECOND / "site", tmp_path / "home")), decoders, tmp_path
    )
    with mock_pacs() as pacs:
        local_site.site.settings_file.change({"results.pacs": pacs.address})
        local_site.deliver()
    assert [(each.PatientID, each.PatientName) for each in pacs] == [
        ("RIGHT", "Sample^Phantom")
    ] * 2
    assert len(pacs[0].PredecessorDocumentsSequence) == 1
    progress = backfill_progress(local_site.site)
    assert (progress.state, progress.queries_left, progress.waiting) == ("searching", 2, 1)
    newest, _ = local_site.site.backfills.queries(1, "waiting", 2).values()
    assert StudyQuery.model_validate_json(newest).days == (date(2024, 1, 30), date(2024, 2, 29))


def test_a_name_that_was_stored_is_found_by_its_words(tmp_path):
    site = Site(_restore(SECOND / "site", tmp_path / "home"))
    found = site.worklist.by_terms(name_query("phantom SAMPLE"))
    assert found == site.worklist.by_terms(id_query("right", whole=True)) != set()


def test_a_manifest_with_a_sites_own_head_keeps_its_id_and_its_answers():
    stored = (FIRST.with_name("6") / "manifest.json").read_bytes()
    manifest = Manifest.parse(stored)
    assert (manifest.id, manifest.format, manifest.recipe.version) == ("26dc39d63ee295d0", 2, 2)
    features = np.array([manifest.training.feature_mean], np.float32)
    found = ImageScores(np.array([1.5]), features).local_probabilities(manifest.local_heads, [None])
    assert found[0] == pytest.approx([0, 0.4783, 0.5217, 0], abs=1e-4)


def test_a_result_of_either_format_has_its_score(tmp_path):
    site = Site(_restore(SECOND / "site", tmp_path / "home"))
    first = site.studies.latest_result(site.db.value("SELECT uid FROM studies"))
    assert (round(first.score), first.few_views) == (first.density.grade, True)
    body = (FIRST.with_name("12") / "result.json").read_text()
    second = parse_result({"format": 2, "body": body, "study_date": None})
    assert (second.score, second.few_views, second.forced_model) == (2.3, True, True)


def test_patients_keep_their_splits():
    splits = [split_of(b"sample", b'["", "%d"]' % number)[:2] for number in range(16)]
    assert " ".join(splits) == "va tr te tr tr va va tr va tr tr tr tr tr tr tr"


def test_a_coordinator_opens_whole(tmp_path):
    coordinator = CoordinatorHome(_restore(FIRST / "coordinator", tmp_path / "home"))
    assert coordinator.jobs.start_next()[1].rounds == 7
    coordinator.sites.revoke("south")


@pytest.mark.parametrize("sample", "12347")
def test_what_a_site_had_stored_is_counted(tmp_path, sample):
    site = Site(_restore(FIRST.with_name(sample) / "site", tmp_path / "home"))
    assert site.studies.count()
    assert_counts_are_right(site)
    SummaryRefresher(site.db).step()
    assert not site.db.rows("SELECT * FROM stale_summaries")
    assert_counts_are_right(site)


def test_labels_and_merges_keep_their_meaning(tmp_path):
    site = Site(_restore(FIRST.with_name("3") / "site", tmp_path / "home"))
    found = {(e.density, e.age, e.race) for e in site.cohorts.select(Split.TRAIN)}
    assert found == {("a", 61, "asian"), ("c", None, None)}
    assert site.cohorts.count() == (2, {"train": 1, "validation": 0, "test": 0})
    assert [each.accession for each in site.label_matches.studies() if each.labels.independent] == [
        "007"
    ]


def test_frozen_cohorts_validations_parity_checks_and_a_shadow_keep_their_meaning(
    tmp_path, monkeypatch
):
    site = Site(_restore(FIRST.with_name("4") / "site", tmp_path / "home"))
    assert {each.density for each in site.frozen_cohorts.select("first", Split.TRAIN)} == {"a", "c"}
    serving, shadow = site.models.entries()
    assert (shadow.state, shadow.parent) == ("shadow", serving.id)
    assert site.models.objection(shadow, site.settings.validation) is None
    assert shadow.validation.beside.gain == (-0.1, 0.1)
    assert site.models.shadow.compare(shadow.id, lambda _: None).confusion[1][2] == 1
    monkeypatch.setattr("inference.backends.host.host_fingerprint", lambda: "sample")
    assert [
        (each.same, each.objection) for each in site.backend_selections.parity_checks(serving.id)
    ] == [(199, None)]


def test_only_a_site_that_had_enrolled_counts_as_having_accepted_its_policy(tmp_path):
    enrolled, alone = (_restore(FIRST / "site", tmp_path / name) for name in ("enrolled", "alone"))
    with closing(sqlite3.connect(enrolled / "densa.db")) as database, database:
        database.execute("INSERT INTO audit VALUES (4, '2026-12-26', 'enrolled', '{}', '')")
    assert policy_acceptance_problem(Site(enrolled)) is None
    assert "not accepted" in policy_acceptance_problem(Site(alone))


def test_a_sites_backup_and_ledger_keep_its_consents_and_withdrawals(tmp_path):
    ledgers = [FIFTH / "withdrawals.jsonl"]
    done = restore_backup(
        FIFTH / "site.backup", SECRET, tmp_path / "home", replace=False, ledgers=ledgers, by="test"
    )
    site = Site(tmp_path / "home")
    assert (done.erased, done.missing_pictures, site.audit.first_broken_entry()) == (1, 0, None)
    assert densities(site) == {"KEPT1": "a", "OPTED1": "c"}
    (example,) = [each for split in Split for each in site.cohorts.select(split)]
    (seen,) = site.drift_observations.validation_reference(ImageSource("Phantom"))
    assert (example.density, seen.study_uid, seen.signature) == ("a", example.study, [1, 0.25])
    assert policy_acceptance_problem(site) is None
    (asked,) = list_job_approvals(site)
    assert (asked.state, asked.hash) == ("approved", asked.job.hash)
    sent = [Example(f"picture {n}", f"patient {n}", "", "L", Density("b")) for n in range(5)]
    assert site.disclosures.allows_differencing(Split.TRAIN, sent[1:], 2)
    assert not site.disclosures.allows_differencing(Split.TRAIN, sent, 5)
    assert site.users.sign_in("reader", SECRET, timedelta(hours=1))


def test_a_coordinators_backup_keeps_its_challenge(tmp_path):
    restore_backup(
        FIFTH / "coordinator.backup",
        SECRET,
        tmp_path / "home",
        replace=False,
        ledgers=[],
        by="test",
    )
    coordinator = CoordinatorHome(tmp_path / "home")
    assert coordinator.challenges.get("spring").daily_limit == 3
    assert coordinator.jobs.start_next()[1].cohort == "first"
    assert coordinator.users.get("operator").role == "operator"


def test_kept_counts_releases_and_recalls_keep_their_meaning(tmp_path):
    site = Site(_restore(FIRST.with_name("7") / "site", tmp_path / "home"))
    assert densities(site) == {"KEPT1": "a", "ERASED1": "b", "STALE1": "c"}
    assert (site.studies.count(), site.cohorts.count()[0]) == (3, 3)
    assert site.models.releases.available() == ["a" * 16]
    assert site.models.recall_of("b" * 16).reason == "A sample"
    (recall,) = read_revocations(site.home / "revocations.jsonl")
    assert recall in site.audit.revocations()
    label(site, {"KEPT1": "d"})  # the stored triggers still keep the counts
    assert_counts_are_right(site)


def _restore_routine_backup(role, home):
    backup = find_backup(FIRST.with_name("8") / role)
    return restore_backup(backup, SECRET, home, replace=False, ledgers=[], by="test")


def test_a_sites_routine_backup_opens_with_its_pictures_and_later_ledgers(tmp_path):
    done, site = _restore_routine_backup("site", tmp_path / "home"), Site(tmp_path / "home")
    assert (done.erased, done.damaged, site.audit.first_broken_entry()) == (1, (), None)
    assert densities(site) == {"KEPT1": "a", "STALE1": "c"}
    assert [site.pictures.is_intact(name) for name in site.pictures.names()] == [True] * 2
    assert [token.name for token in site.tokens.all()] == ["kept"]
    assert RoutineState.load(site.home, site.settings.backup).made_at == done.contents.made_at
    folder = BackupFolder.of_home(
        site.home, shutil.copytree(FIRST.with_name("8") / "site", tmp_path / "to")
    )
    assert (folder.delete_unneeded_objects(), len(list(folder.objects.glob("*/*")))) == ([], 3)


def test_a_coordinators_routine_backup_opens_with_its_later_revocations(tmp_path):
    _restore_routine_backup("coordinator", tmp_path / "home")
    coordinator = CoordinatorHome(tmp_path / "home")
    assert [each.state for each in coordinator.releases.all()] == ["current", "recalled"]
    assert coordinator.releases.require_bundle(
        coordinator.jobs.get(coordinator.releases.current().job)
    )
    assert coordinator.users.all() == []


def test_a_private_jobs_history_totals_and_ledger_open(site):
    folder = JobFolder(FIRST.with_name("11"))
    history = folder.history()
    assert (history.job.privacy.epsilon, history.job.noise_shared_by) == (60, 2)
    confusion = folder.load("release-confusion")["values"]
    assert confusion.reshape(4, 4).tolist() == history.kept.noised.confusion
    site.audit.merge_revocations(read_revocations(folder.path / "revocations.jsonl"))
    assert PrivacyLedger(site.audit).epsilon_spent(1e-6) == pytest.approx(60)
