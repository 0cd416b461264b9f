"""Evaluation jobs, with real sites, gates and bundles, and direct calls as transport."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score

from agent.home.coordinator import CoordinatorHome
from agent.home.site import Site
from agent.models.bundle_scoring import SiteBundleScorer
from agent.models.held_out_predictions import HeldOutEvaluator
from agent.models.lineage import count_unseen_patients
from agent.participation.disclosure_control import SiteDisclosureControl
from agent.participation.job_approval import accept_policy, list_job_approvals
from agent.participation.policy_report import build_policy_report
from agent.participation.site_data import StoredSiteData
from agent.privacy.research_opt_out import opt_out_patient
from birads.cohort import Example, patients_of
from birads.decoded_image import DecodedImage
from birads.density import Density
from birads.errors import DensaError, RefusedError
from birads.header import Acquisition, ImageHeader, PatientId
from birads.manifest import GRAPH, MANIFEST, SIGNATURE, WEIGHTS, DenseThreshold
from birads.paired_tally import PairedPredictions
from birads.split import Split
from coordinator.comparison import ModelComparison
from coordinator.evaluated_models import queue_evaluation
from coordinator.evaluation import FederatedEvaluation
from coordinator.job_history import JobFolder
from coordinator.job_participation import JobParticipation
from coordinator.model_evaluation import evaluate_models
from coordinator.paired_scores import PairedScores, load_model_evaluation
from coordinator.report.document import render_markdown
from coordinator.report.ranks import leaderboard_table
from coordinator.report.scores import headline_blocks
from enrollment.keys import create_key, public_pem
from federation.client import FederatedClient
from federation.evaluation_bundles import pack_graph, pack_manifest
from federation.job import Job, make_job
from federation.job_outputs import MAX_ANSWERS_PER_TASK
from federation.outbound_gate import OutboundGate
from federation.protocol import OutputKind, Payload, Reply, Task
from federation.refusals import TaskRefusal
from inference.bundle import Bundle
from store import files
from tests.support.daemons import densa_in_process
from tests.support.local_federation import LocalSites, _draw_patients
from tests.support.models import add, resealed, shifted
from tests.support.ris import label


class Hospital:
    """A site with labelled phantoms. With the tests' key, the first 24 fill all three splits."""

    def __init__(self, folder, bundle_key, patients=24, **policy):
        policy = {"min_cohort": 2, "evaluate_models_on_test": True} | policy
        self.site = Site.create(folder, {"site": folder.name}, split_key="tests")
        self.allow(**policy)
        self.count = 0
        self.admit(patients)
        self.scorer = SiteBundleScorer(self.site, bundle_key)
        control = SiteDisclosureControl(self.site)
        gate = OutboundGate(lambda: self.site.settings.policy, self.site.audit, control)
        data = StoredSiteData(self.site, bundle_key)
        self.answer = FederatedClient(data, gate, self.site.scratch, scorer=self.scorer).answer

    def allow(self, **policy):
        self.site.settings_file.change({f"policy.{key}": each for key, each in policy.items()})
        accept_policy(self.site, "test")

    def admit(self, patients):
        labels = {}
        for _, example, picture in _draw_patients((32, 0, 0), 9)[self.count :][:patients]:
            name = f"P{self.count}"
            header = ImageHeader(
                sop_instance_uid=f"1.{self.count}",
                study_instance_uid=f"2.{self.count}",
                accession_number=name,
                patient=PatientId(id=name),
                acquisition=Acquisition(laterality="L", view="CC"),
                manufacturer="Acme",
                device="<b>old" if self.count % 3 else "new",
            )
            self.site.images.add(DecodedImage(header, picture), lambda _: None)
            labels[name] = example.density
            self.count += 1
        label(self.site, labels)

    def patients(self, *splits):
        return sum(len(self.site.cohorts.select(split)) for split in splits)

    def train_in(self, job_id):
        for split in (Split.TRAIN, Split.VALIDATION):
            self.site.cohorts.record(job_id, split, self.site.cohorts.select(split))

    def sent(self):
        return [entry["details"] for entry in self.site.audit.entries("sent")]


class Consortium(LocalSites):
    def __init__(self, folder):
        self.folder, self.notes, self.waits = folder, [], []
        self.home = CoordinatorHome.create(folder / "coordinator", "localhost:8443")
        self.key = self.home.authority.bundle_key()

    def join(self, name, **options):
        self[name] = Hospital(self.folder / name, public_pem(self.key), **options)
        return self[name]

    def wait(self, seconds):
        self.waits.pop()()

    def trained(self, bundle):
        """Make the bundle that of a finished job, and return the job's ID."""
        job_id = self.home.jobs.submit(Job(name="trained"))
        files.write_folder(self.home.job_folder(job_id).bundle, bundle.files)
        self.home.jobs.finish(job_id, bundle.manifest.id)
        return job_id

    def queue(self, *names, **options):
        return self.home.jobs.get(queue_evaluation(self.home, [*map(str, names)], **options))

    def evaluate(self, *names, **options):
        record = self.queue(*names, **options)
        return evaluate_models(
            record.id,
            record.job,
            self,
            self.key,
            self.home.jobs_folder,
            JobParticipation(self.notes.append),
            approval_seconds=60 * len(self.waits),
        )


@pytest.fixture
def consortium(tmp_path):
    return Consortium(tmp_path)


@pytest.fixture
def good(bundle):
    return Bundle.read(bundle)


def _causes(result):
    return {site: fault.code for site, fault in result.left_out.items()}


def _with_training(bundle, **changes):
    training = Bundle.read(bundle).manifest.training
    return resealed(bundle, training=training.model_copy(update=changes))


def test_differences_are_paired_pooled_and_by_site_and_device(consortium, bundle, good):
    north = consortium.join("north", share_subgroups=True, min_cell=5)
    consortium.join("south", patients=16)
    worse = shifted(bundle, 1.0)
    home = consortium.home
    home.releases.release(home.jobs.get(consortium.trained(good)), "Spring", "", "test")
    result = consortium.evaluate("spring", consortium.trained(worse)[:5])
    assert [each.name for each in result.models] == ["Spring", "trained"]
    first, second = good.manifest.id, worse.manifest.id

    assert [(each.site, each.patients) for each in result.sites] == [("north", 24), ("south", 16)]
    assert [(each.site, each.device, each.studies) for each in result.devices] == [
        ("north", "Acme <b>old", 16),
        ("north", "Acme new", 8),
    ]
    assert north.site.models.entries() == []
    evaluator = HeldOutEvaluator(north.site)
    for each in (good, worse):
        own = evaluator.predictions(add(north.site, each)).agreement().kappa
        assert result.sites[0].scores[each.manifest.id]["linear_kappa"].value == pytest.approx(own)
    assert count_unseen_patients(north.site, first) == 24
    assert north.site.db.value("SELECT count(*) FROM job_patients") == 0

    evidence = result.evidence(second, first)
    assert (evidence.patients, evidence.sites, evidence.reason) == (40, ("north", "south"), None)
    assert evidence.difference.low < evidence.difference.value < evidence.difference.high < 0
    assert result.evidence(first, second).difference.low == -evidence.difference.high
    assert [(each["kind"], each["models"]) for each in north.sent()] == [
        (kind, [first, second]) for kind in ("ready", "metrics", "subgroups")
    ]

    folder = consortium.home.job_folder(result.job)
    assert load_model_evaluation(folder) == result
    report = folder.report.read_text()
    assert "Acme &lt;b&gt;old at north" in report
    assert "Linear kappa by study" in report
    consortium.home.jobs.finish(result.job, None)
    follow = ("coordinator", "follow", result.job, "--home", consortium.home.home)
    assert f"{evidence.difference:+}" in densa_in_process(*follow).stdout
    printed = json.loads(densa_in_process(*follow, "--json").stdout)
    (pair,) = printed["pooled"]["differences"]
    assert pair["metrics"]["linear_kappa"]["low"] == evidence.difference.low


def test_a_device_is_pooled_over_the_sites_that_may_show_it(consortium, good):
    """With a cell of 3, south must withhold its 2 patients of one device, and so the other too."""
    for name, min_cell in (("east", 2), ("north", 2), ("south", 3)):
        consortium.join(name, patients=6, share_subgroups=True, min_cell=min_cell)
    devices = consortium.evaluate(consortium.trained(good)).devices
    assert [(each.site, each.studies) for each in devices] == [
        *((None, 8), ("east", 4), ("north", 4)),
        *((None, 4), ("east", 2), ("north", 2)),
    ]


def test_counts_give_the_kappa_of_studies_and_equal_models_do_not_differ():
    random = np.random.default_rng(0)
    truth = random.integers(4, size=60)
    guesses = (truth[:, None] + random.integers(-1, 2, size=(60, 2))).clip(0, 3)
    cohort = [
        Example(f"{study}{side}", f"P{study // 2}", str(study), side, Density.of_grade(grade))
        for study, grade in enumerate(truth)
        for side in "LR"
    ]
    probabilities = 0.6 * np.eye(4)[guesses.ravel()] + 0.1
    lines = [DenseThreshold(), DenseThreshold(), DenseThreshold(threshold=0.1)]
    counts = PairedPredictions(cohort, [probabilities] * 3, lines).counts()
    scores = PairedScores.of(["a", "b", "lower line"], counts)
    kappa, same = scores.scores["a"]["linear_kappa"], scores.difference("b", "a")
    assert kappa.value == pytest.approx(cohen_kappa_score(truth, guesses.max(1), weights="linear"))
    assert kappa.low < kappa.value < kappa.high
    assert (scores.studies, same.low, same.value, same.high) == (60, 0, 0, 0)
    assert counts["confusion"][2, 0, :, :2].sum() == 0


@pytest.mark.slow
def test_only_patients_that_no_model_has_seen_take_part(consortium, bundle, good):
    """North trained in the job but never got its bundle. South has lost its record of the job."""
    north, south = consortium.join("north"), consortium.join("south")
    upgraded = consortium.join("upgraded", evaluate_models_on_test=False)
    consortium.join("late", patients=6)
    trainers = {"north": 5, "south": 5, "upgraded": 5}
    job = consortium.trained(_with_training(bundle, patients=trainers))
    test_patients = north.patients(Split.TEST)
    for each in (north, upgraded):
        each.train_in(job)
    north.admit(8)
    result = consortium.evaluate(consortium.trained(good), job)
    assert {each.site: each.patients for each in result.sites} == {
        "late": 6,
        "north": test_patients + 8,
        "south": south.patients(Split.TEST),
    }
    assert _causes(result) == {"upgraded": TaskRefusal.TOO_FEW_WITHOUT_TEST}
    upgraded.admit(8)
    result = consortium.evaluate(job)
    assert result.without_test_patients == ("upgraded",)
    assert result.sites[-1].patients == 8 + test_patients - upgraded.patients(Split.TEST)


def test_a_model_has_seen_what_its_starting_weights_have(consortium, bundle, good):
    north = consortium.join("north")
    north.train_in(earlier := consortium.trained(good))
    test_patients = north.patients(Split.TEST)
    north.admit(8)
    job = good.manifest.training.job | {"weights": f"sha256:{good.manifest.files[WEIGHTS]}"}
    training = good.manifest.training.model_copy(update={"job": job})
    weights = {WEIGHTS: b"other weights"}
    files.write_folder(other := consortium.folder / "other", good.files | weights)
    manifest = good.manifest.child(
        parent=None, training=training, files=good.manifest.files | _digests(weights)
    )
    (other / MANIFEST).write_text(manifest.model_dump_json())
    later = consortium.trained(Bundle.read(other))
    assert consortium.evaluate(earlier, later).pooled.patients == test_patients + 8
    assert consortium.evaluate(later).pooled.patients == north.patients(Split.TEST)


def _digests(contents):
    return {name: hashlib.sha256(data).hexdigest() for name, data in contents.items()}


def test_an_adapted_head_has_seen_its_own_sites_test_patients(consortium, good):
    north = consortium.join("north")
    consortium.join("south", patients=6)
    head = {
        "weights": [0.0] * len(good.manifest.training.feature_mean),
        "bias": 0.1,
        "calibration": good.manifest.calibration,
    }
    heads = {"site": "north", "origin": "adaptation", "patients": 24, "default": head}
    adapted = good.child(local_heads=heads)
    files.write_folder(export := consortium.folder / "export", adapted.files)
    with pytest.raises(RefusedError, match="--unsigned"):
        consortium.queue(export)
    job = consortium.trained(good)
    result = consortium.evaluate(job, export, unsigned=True)
    assert _causes(result) == {"north": TaskRefusal.TOO_FEW_UNSEEN}  # it has no record of them
    for split in Split:
        north.site.cohorts.record(adapted.manifest.id, split, north.site.cohorts.select(split))
    north.admit(5)
    result = consortium.evaluate(job, export, unsigned=True)
    assert [each.patients for each in result.sites] == [5, 6]


def test_a_few_new_or_withdrawn_patients_neither_fail_an_evaluation_nor_show(consortium, good):
    north, job = consortium.join("north", patients=12), consortium.trained(good)

    def patients():
        return consortium.evaluate(job).pooled.patients

    assert patients() == 12
    north.admit(4)
    assert patients() == 12
    north.admit(1)
    assert patients() == 17

    def opt_out_while_scoring(models, arrays, cohort):
        opt_out_patient(north.site, [min(patients_of(cohort))], "test")
        return SiteBundleScorer.predict(north.scorer, models, arrays, cohort)

    north.scorer.predict = opt_out_while_scoring
    assert 2 <= patients() <= 12


def test_each_site_that_gives_no_scores_is_named_with_its_cause(consortium, good):
    consortium.join("small", patients=3, min_cohort=4)
    consortium.join("picky", patients=3, architectures=["dinov2_small"])
    consortium.join("silent", patients=3, outputs=["loss"])
    consortium.join("slow", patients=3, approval="manual")
    result = consortium.evaluate(consortium.trained(good))
    assert _causes(result) == {
        "picky": TaskRefusal.ARCHITECTURE_FORBIDDEN,
        "silent": TaskRefusal.NOT_PERMITTED,
        "slow": TaskRefusal.AWAITS_APPROVAL,
        "small": TaskRefusal.TOO_FEW_UNSEEN,
    }
    evidence = result.evidence("any", "other")
    assert evidence.difference is None
    assert all(site in evidence.reason for site in consortium)
    assert {each["kind"] for site in consortium.values() for each in site.sent()} == {"refusal"}


def test_the_approver_is_told_of_models_test_patients_and_outputs(consortium, good):
    north = consortium.join("north", patients=4, approval="manual", trains=False)

    def approve():
        (asked,) = list_job_approvals(north.site)
        words = " ".join(asked.words)
        assert f"{good.manifest.id} (resnet18)" in words
        assert "The test patients take part" in words
        assert "It may send: counts of where a model agrees with the radiologists." in words
        assert asked.hash[:12] in consortium.notes[-1]
        north.site.approvals.decide(asked.hash, "approved", "test")

    consortium.waits.append(approve)
    assert consortium.evaluate(consortium.trained(good)).pooled.patients == 4
    assert consortium.waits == []


def test_the_test_patients_key_is_on_only_where_init_wrote_it(site, tmp_path):
    densa_in_process("init", "--site", "new", "--home", tmp_path / "new")
    assert "evaluates finished models" in " ".join(
        build_policy_report(Site(tmp_path / "new")).rules
    )
    assert "Test patients are never scored" in " ".join(build_policy_report(site).rules)
    accept_policy(site, "test")
    site.settings_file.change({"policy.evaluate_models_on_test": True})
    assert "policy.evaluate_models_on_test" in build_policy_report(site).standing


def test_a_site_scores_only_signed_bundles_of_the_job_and_only_so_often(consortium, bundle, good):
    north, model = consortium.join("north", patients=3), good.manifest.id
    record = consortium.queue(consortium.trained(good))
    manifest = pack_manifest(model, good.files[MANIFEST], consortium.key)
    whole = manifest | pack_graph(model, good.files[GRAPH])

    def ask(arrays, wants=OutputKind.METRICS, job=record.job):
        task = Task(job_id=record.id, job=job, round=0, wants=wants)
        reply, _ = north.answer(Payload.pack(task, arrays)).unpack(Reply)
        return reply.refusal or reply.output

    foreign = pack_manifest(model, good.files[MANIFEST], create_key(consortium.folder / "key"))
    another = pack_manifest(model, shifted(bundle, 1).files[MANIFEST], consortium.key)
    for arrays in ({}, manifest, whole | foreign, whole | another, whole | pack_graph(model, b"x")):
        assert ask(arrays) is TaskRefusal.BUNDLE_REFUSED
    disguised = record.job.models[0].model_copy(update={"architectures": ("dinov2_small",)})
    job = record.job.model_copy(update={"models": (disguised,)})
    assert ask(whole, job=job) is TaskRefusal.BUNDLE_REFUSED
    with pytest.raises(ValueError, match="no such output"):
        ask(whole, OutputKind.RECEIPT)
    signature = {SIGNATURE: manifest[f"{model}/{SIGNATURE}"].tobytes()}
    assert not Bundle.of(good.files | signature).is_signed_by(public_pem(consortium.key))

    assert ask(whole) is OutputKind.METRICS
    for _ in range(MAX_ANSWERS_PER_TASK - 1):
        north.site.audit.record("sent", **north.sent()[-1])
    assert ask(whole) is TaskRefusal.ASKED_TOO_OFTEN


def test_a_stored_result_opens_and_a_newer_one_is_refused(tmp_path):
    sample = JobFolder(Path(__file__).parents[1] / "stored" / "9")
    result = load_model_evaluation(sample)
    baseline, model = (each.id for each in result.models)
    assert result.evidence(model, baseline).difference.high < 0
    newer = json.loads(sample.model_evaluation.read_bytes()) | {"format": 2}
    JobFolder(tmp_path).model_evaluation.write_text(json.dumps(newer))
    with pytest.raises(DensaError, match="newer"):
        load_model_evaluation(JobFolder(tmp_path))


def test_a_card_and_a_ranking_name_the_unit_of_each_kappa(bundle):
    trained = JobFolder(bundle.parent)
    evaluation = FederatedEvaluation.load(trained.evaluation)
    card = render_markdown("", list(headline_blocks(evaluation))).decode()
    ranking = leaderboard_table(ModelComparison({"one": evaluation}), ("linear_kappa",))
    assert "| Linear kappa by study | Quadratic kappa by study |" in card
    assert ranking.header[3] == "Linear kappa by patient"
    assert f"that is {ranking.rows[0][3]}" in card


def test_names_that_are_no_model_queue_nothing(consortium, good):
    job, unfinished = consortium.trained(good), consortium.home.jobs.submit(Job())
    damaged = consortium.folder / "damaged"
    files.write_folder(damaged, good.files | {GRAPH: b"x"})
    for names, problem in (
        ([""], "is not one release"),
        (["no\0such" * 99], "is not one release"),
        (["long" * 99], "is not one release"),
        ([unfinished], "has made no model"),
        ([job, good.manifest.id.upper()], "named twice"),
        ([job, consortium.home.job_folder(job).bundle], "named twice"),
        ([job] * 9, "more than 8"),
        ([damaged], "is damaged"),
        ([consortium.folder], "has no manifest"),
    ):
        with pytest.raises(DensaError, match=problem):
            consortium.queue(*names)
    assert len(consortium.home.jobs.all()) == 2
    with pytest.raises(DensaError, match="cannot have the key models"):
        make_job({"models": []})
