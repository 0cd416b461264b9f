"""Which patients validate a model, adaptation, the dense threshold, and the gain from joining."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
from scipy.stats import binomtest

from agent.health.status import read_site_status
from agent.home.site import Site
from agent.models.adaptation import adapt_model
from agent.models.adaptation_proposal import propose_adaptation
from agent.models.gain import measure_federation_gain
from agent.models.held_out_predictions import HeldOutEvaluator
from agent.models.loading import load_model
from agent.models.model_loader import ModelLoader
from agent.models.promotion import promote_model, validate_and_promote
from agent.models.validation import calibrate_model, validate_model
from agent.privacy.contributions import summarise_patient_data
from birads import study_aggregation as rules
from birads.cohort import UNLABELLED, Example, count_patients, patients_of
from birads.errors import InputError, RefusedError
from birads.header import ImageSource, PatientId
from birads.image_scores import ImageScores
from birads.manifest import DenseThreshold, Manifest
from birads.metrics import Agreement
from birads.model_input import as_batch
from birads.split import Split
from inference.adaptation import HeadFitter, HeadPrior
from inference.backends.base import CPU
from inference.backends.child_process import BackendSpec, SubprocessBackend
from inference.backends.onnx_runtime import OnnxCpuBackend
from inference.bundle import Bundle
from inference.predictions import CohortPredictions
from inference.validation_report import DenseMetrics, ValidationReport, ValidationThresholds
from tests.support.daemons import densa, densa_in_process, densa_json
from tests.support.images import study, write_site
from tests.support.in_process_site import InProcessSite
from tests.support.models import add, resealed, shifted, take_in
from tests.support.ris import label

JOB = "0123456789ab"
CRISP, SOFT = "Densa phantom crisp", "Densa phantom soft"


@pytest.fixture(scope="module")
def original(tmp_path_factory, decoders):
    folder = tmp_path_factory.mktemp("adaptation")
    site = Site.create(folder / "home", {"site": "east"}, "tests")
    for scanner in (0, 2):
        take_in(site, decoders, write_site(folder / str(scanner), 40, scanner))
    site.db.execute("DELETE FROM queue")
    return site.home


@pytest.fixture
def site(original, tmp_path):
    return Site(shutil.copytree(original, tmp_path / "home"))


def _trained_at(bundle, job=None, **patients):
    training = Bundle.read(bundle).manifest.training
    changes = {"patients": patients, "job": training.job | (job or {})}
    return resealed(bundle, training=training.model_copy(update=changes))


def _arrive(site, bundle, job=JOB):
    return site.models.add(bundle, None, unsigned=True, job=job)


def _validated_on(site, model_id):
    report = validate_model(site, model_id)
    return report.cohort, report.agreement.patients


def _tests(site):
    return site.cohorts.count()[1][Split.TEST]


@pytest.mark.slow
def test_a_model_that_was_not_trained_at_the_site_is_validated_on_all_of_its_patients(site, bundle):
    assert _validated_on(site, _arrive(site, Bundle.read(bundle))) == ("unseen", 80)
    assert read_site_status(site).patients_needed == 0


@pytest.mark.slow
def test_patients_who_came_after_the_job_validate_beside_the_test_patients(site, bundle):
    used = [each for each in site.cohorts.select(Split.TRAIN) if each.device == CRISP]
    site.cohorts.record(JOB, Split.TRAIN, used)
    site.cohorts.record(JOB, Split.TEST, site.cohorts.select(Split.TEST))
    model = _arrive(site, _trained_at(bundle, east=len(used)))
    assert _validated_on(site, model) == ("unseen", 80 - len(used))
    child = add(site, site.models.bundle(model).child(dense_line=DenseThreshold(threshold=0.3)))
    assert _validated_on(site, child) == ("unseen", 80 - len(used))
    assert not patients_of(used) & patients_of(HeldOutEvaluator(site).unseen(child))


@pytest.mark.slow
@pytest.mark.parametrize("doubt", ["no record", "too few records", "lost parent", "other weights"])
def test_in_doubt_only_test_patients_validate(doubt, site, bundle):
    if doubt == "too few records":
        site.cohorts.record(JOB, Split.TRAIN, site.cohorts.select(Split.TRAIN)[:20])
    made = {
        "lost parent": resealed(bundle, parent="f" * 16),
        "other weights": _trained_at(bundle, {"weights": "sha256:" + "0" * 64}, west=50),
    }.get(doubt) or _trained_at(bundle, east=50)
    assert _validated_on(site, _arrive(site, made)) == ("test", _tests(site))


@pytest.mark.slow
def test_a_model_inherits_the_exposure_of_its_initial_weights(site, bundle):
    used = site.cohorts.select(Split.TRAIN)
    site.cohorts.record(JOB, Split.TRAIN, used)
    first = site.models.manifest(_arrive(site, _trained_at(bundle, east=len(used))))
    start = {"weights": f"sha256:{first.files['weights.safetensors']}"}
    second = _arrive(site, _trained_at(bundle, start, west=50), "b" * 12)
    assert _validated_on(site, second) == ("unseen", 80 - len(used))


@pytest.mark.slow
def test_patients_whom_the_site_refused_to_a_job_are_unseen(site, bundle):
    for split in (Split.TRAIN, Split.VALIDATION):
        site.cohorts.record(JOB, split, site.cohorts.select(split))
    model, counts = _arrive(site, Bundle.read(bundle)), site.cohorts.count()[1]
    assert _validated_on(site, model) == ("unseen", counts[Split.TEST])
    for split in (Split.TRAIN, Split.VALIDATION):
        site.audit.record("sent", kind="refusal", job=JOB, split=split)
    assert _validated_on(site, model) == ("unseen", 80)
    site.audit.record("sent", kind="feature_sums", job=JOB, split=Split.TRAIN)
    assert _validated_on(site, model) == ("unseen", 80 - counts[Split.TRAIN])


@pytest.mark.slow
def test_two_models_are_compared_on_patients_that_neither_has_seen(site, bundle):
    promote_model(site, calibrate_model(site, add(site, bundle)), "a test")
    report = validate_model(site, add(site, shifted(bundle, 0.3)))
    assert report.agreement.patients == 80
    assert report.beside.agreement.patients == report.beside.ours.agreement.patients == _tests(site)


@pytest.mark.slow
def test_a_late_site_adapts_a_model_and_validates_it_by_cross_validation(site, bundle, tmp_path):
    foreign, home = add(site, shifted(bundle, 0.9)), ("--home", site.home)
    assert f"densa model adapt {foreign}" in densa_in_process("status", *home).stdout
    found = densa_json("model", "adapt", *home)
    assert (found["parent"], found["passed"], found["cross_validated"]) == (foreign, True, True)
    assert (found["agreement"]["patients"], found["adapted_devices"]) == (80, [CRISP, SOFT])
    assert (found["before"]["id"], found["before"]["agreement"]["patients"]) == (foreign, 80)
    assert found["before"]["gain"][0] > 0
    assert propose_adaptation(site) is None
    printed = densa_in_process("model", "validate", *home).stdout
    assert f"Parent: {foreign}" in printed
    assert f"linear kappa {found['agreement']['kappa']:.2f} on 80 patients, by cross" in printed
    promote_model(site, found["id"])

    test_patient = site.cohorts.select(Split.TEST)[0].patient
    assert summarise_patient_data(
        site.eraser, site.models, site.patients, [test_patient]
    ).models == [found["id"]]
    again = adapt_model(site, found["id"], HeldOutEvaluator(site))
    assert site.models.get(again).parent == foreign
    assert densa_json("model", "calibrate", *home)["parent"] == foreign


@pytest.mark.slow
def test_an_adaptation_on_wrong_labels_is_not_excused_by_their_correction(site, bundle):
    names = {f"S{scanner}P{number}": number % 4 for scanner in (0, 2) for number in range(40)}
    label(site, {name: "dcba"[grade] for name, grade in names.items()})
    model = adapt_model(site, add(site, bundle), HeldOutEvaluator(site))
    label(site, {name: "abcd"[grade] for name, grade in names.items()})
    assert validate_model(site, model).agreement.kappa < 0
    site.db.execute("DELETE FROM frozen_cohorts WHERE density != 'a'")
    site.db.execute("DELETE FROM frozen_cohorts WHERE split = 'train'")
    assert validate_model(site, model).agreement.patients == 0
    site.db.execute("DELETE FROM job_patients")
    with pytest.raises(RefusedError, match="it was fitted on is lost"):
        validate_model(site, model)


@pytest.mark.slow
def test_calibrating_does_not_clear_the_doubt_about_a_job(site, bundle):
    model = calibrate_model(site, add(site, _trained_at(bundle, east=20)))
    assert _validated_on(site, model)[0] == "test"


@pytest.mark.slow
def test_a_training_image_that_is_corrected_to_a_test_patient_takes_her_out_of_the_test(site):
    trained, tested = (site.cohorts.select(split)[0] for split in (Split.TRAIN, Split.TEST))
    site.cohorts.record(JOB, Split.TRAIN, [trained])
    site.cohorts.record(JOB, Split.TEST, [tested])
    (image,) = site.images.decoded_images(tested.study)
    name = site.db.value("SELECT accession FROM studies WHERE uid = ?", [tested.study])
    header = image.header.model_copy(update={"patient": PatientId(id=name)})
    site.patients.enter(header, [trained.patient])
    assert site.cohorts.used_by(JOB, [Split.TRAIN]) == {trained.patient, tested.patient}


@pytest.mark.slow
def test_the_daemon_promotes_a_jobs_personalised_model_and_not_the_global_one(site, bundle):
    site.settings_file.change({"validation.auto_promote": True})
    signed = _arrive(site, Bundle.read(bundle))
    own = _arrive(site, Bundle.read(bundle).child())
    for each in (signed, own):
        validate_and_promote(site, each)
    assert [entry.state for entry in site.models.entries()] == ["validated", "serving"]
    site.models.roll_back()
    validate_and_promote(site, own)
    assert site.models.serving_id() is None


@pytest.mark.slow
def test_adapting_loads_no_torch(site, bundle):
    add(site, bundle)
    done = densa("model", "adapt", "--home", site.home, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "onnxruntime" in imported
    assert not {"torch", "flwr"} & imported


@pytest.mark.slow
def test_each_device_is_served_and_exported_with_its_own_head(site, bundle, decoders, tmp_path):
    model_id = adapt_model(site, add(site, shifted(bundle, 0.9)), HeldOutEvaluator(site))
    promote_model(site, model_id, "a test")
    model, local_site = load_model(site, model_id), InProcessSite(site, decoders, tmp_path / "in")
    for scanner, device in ((0, CRISP), (2, SOFT)):
        result = local_site.take(study(f"NEW{scanner}", "d", scanner)[:1])
        (image,) = site.images.decoded_images(result.study_instance_uid)
        out = tmp_path / f"{scanner}.onnx"
        densa_in_process("model", "export", "--out", out, "--device", device, "--home", site.home)
        session = onnxruntime.InferenceSession(out, providers=["CPUExecutionProvider"])
        (score,), _ = session.run(None, {"images": as_batch(model.prepare(image.picture)[None])})
        fitted = json.loads(out.with_suffix(".onnx.json").read_text())["calibration"]
        dense = 1 / (1 + np.exp((fitted["cut_points"][1] - score) / fitted["temperature"]))
        shares = result.images[0].probabilities
        assert shares["a"] + shares["b"] == pytest.approx(1 - dense, rel=0.01, abs=1e-7)
        assert score == pytest.approx(model.score(image.picture, ImageSource(device)), abs=1e-4)
        assert abs(score - model.score(image.picture)) > 1e-3
    refused = densa_in_process(
        "model", "export", "--out", tmp_path / "x", "--device", "?", "--home", site.home, status=1
    )
    assert SOFT in refused.stderr


def test_a_backend_in_a_child_process_gives_the_features_too(bundle):
    graph, images = Bundle.read(bundle).files["model.onnx"], np.full((3, 1, 64, 64), 0.5, "f")
    child = SubprocessBackend(
        BackendSpec(name=CPU, shape=(64, 64), cache=None, with_features=True), graph
    )
    rows = child.run(images)
    assert rows[:, 0].tolist() == OnnxCpuBackend(graph).run(images).tolist()
    assert rows[:, 1:].tolist() == OnnxCpuBackend(graph).features(images).tolist()


@pytest.mark.slow
def test_adapting_takes_thirty_patients_and_both_sides_of_the_dense_threshold(site, bundle):
    model = add(site, bundle)
    label(site, {f"S{scanner}P{number}": "b" for scanner in (0, 2) for number in range(40)})
    with pytest.raises(RefusedError, match="all dense, or none"):
        adapt_model(site, model, HeldOutEvaluator(site))
    site.db.execute("DELETE FROM labels")
    label(site, {f"S0P{number}": "abcd"[number % 4] for number in range(29)})
    assert propose_adaptation(site) is None
    assert "29 patients" in densa_in_process("model", "adapt", "--home", site.home, status=1).stderr
    label(site, {"S0P29": "b"})
    assert (
        validate_model(site, adapt_model(site, model, HeldOutEvaluator(site))).agreement.patients
        == 30
    )

    label(site, {f"S2P{number}": "abcd"[number % 4] for number in range(29)})
    assert propose_adaptation(site) is None
    label(site, {"S2P29": "b"})
    for _ in range(2):
        ModelLoader(site).queue_due_jobs()
    (entry,) = site.audit.entries("adaptation_proposed")
    assert (entry["details"]["patients"], len(site.models.entries())) == (60, 2)


@pytest.mark.slow
def test_labels_that_are_noise_do_not_pass_however_well_the_head_fits_them(site, bundle):
    random = np.random.default_rng(0)
    names = [f"S{scanner}P{number}" for scanner in (0, 2) for number in range(40)]
    label(site, {name: "abcd"[random.integers(4)] for name in names})
    report = validate_model(site, adapt_model(site, add(site, bundle), HeldOutEvaluator(site)))
    assert report.interval[0] < 0 < report.interval[1]


def _synthetic(patients, labelled, seed=0, studies=1):
    """Scores that rank the breasts well, on a scale of their own."""
    random = np.random.default_rng(seed)
    latent = random.normal(0, 1, patients).repeat(studies)
    grades = np.digitize(latent + random.normal(0, 0.4, len(latent)), [-1.3, 0, 1.3])
    cohort = [
        Example(
            f"{at}",
            f"{at // studies:05}",
            f"{at}",
            "L",
            int(grade) if at // studies < labelled else UNLABELLED,
        )
        for at, grade in enumerate(grades)
    ]
    features = random.normal(0, 1, (patients, 50)).repeat(studies, axis=0).astype("f")
    return cohort, ImageScores(2.2 + 0.4 * latent, features), grades


PRIOR = HeadPrior(np.ones(50), (0.1, 0.4, 0.4, 0.1), 0.25)


def test_a_patients_own_label_does_not_affect_the_cross_validated_prediction():
    cohort, outputs, _ = _synthetic(40, 40, studies=2)
    fitter = HeadFitter(cohort, outputs, PRIOR)
    without = fitter.fit(["00000"])
    cohort[:2] = [Example(e.picture, e.patient, e.study, "L", 3 - e.grade) for e in cohort[:2]]
    changed = HeadFitter(cohort, outputs, PRIOR)
    assert changed.fit(["00000"]) == without != changed.fit()


def test_unlabelled_studies_correct_the_cut_points_of_a_biased_sample():
    cohort, outputs, grades = _synthetic(600, 600)
    densest = set(
        np.argsort(outputs.scores + np.random.default_rng(1).normal(0, 0.25, 600))[-240::4]
    )
    cohort = [
        e if at in densest else Example(e.picture, e.patient, e.study, "L", UNLABELLED)
        for at, e in enumerate(cohort)
    ]
    heads = HeadFitter(cohort, outputs, PRIOR).fit()
    called = outputs.local_probabilities(heads, [None] * 600)[:, 2:].sum(axis=1) > 0.5
    assert (grades[list(densest)] > 1).mean() > 0.7
    assert called.mean() == pytest.approx((grades > 1).mean(), abs=0.1)


@pytest.mark.slow
def test_a_local_head_of_another_width_is_refused(site, bundle):
    manifest = site.models.manifest(adapt_model(site, add(site, bundle), HeldOutEvaluator(site)))
    raw = manifest.model_dump(mode="json")
    raw["local_heads"]["default"]["weights"].pop()
    with pytest.raises(InputError, match="one weight for each feature"):
        Manifest.parse(json.dumps(raw).encode())


def _report(found, dense):
    confusion = [[30, 0, 0, 0], [0, 30, 0, 0], [0, dense - found, found, 0], [0, 0, 0, 0]]
    agreement = Agreement(patients=60 + dense, studies=60 + dense, kappa=0.6, confusion=confusion)
    return ValidationReport(agreement=agreement, validated_at="", backend="")


@pytest.mark.parametrize(
    ("found", "dense", "warns", "fails"),
    [(31, 35, False, False), (22, 35, True, False), (18, 35, False, True), (0, 1, True, False)],
)
def test_validation_warns_below_min_sensitivity_and_fails_when_the_whole_interval_is(
    found, dense, warns, fails
):
    report, thresholds = _report(found, dense), ValidationThresholds(min_sensitivity=0.75)
    assert (bool(report.warnings(thresholds)), bool(report.objection(thresholds))) == (warns, fails)
    assert (report.warnings(ValidationThresholds()), report.objection(ValidationThresholds())) == (
        [],
        None,
    )
    wilson = binomtest(found, dense).proportion_ci(method="wilson")
    assert DenseMetrics.of(report.agreement).sensitivity_interval == pytest.approx(wilson, abs=1e-4)


@pytest.mark.slow
def test_only_a_new_home_gets_a_min_sensitivity(site, tmp_path):
    densa_in_process("init", "--site", "new", "--home", tmp_path / "new")
    thresholds = [
        each.settings.validation.min_sensitivity for each in (Site(tmp_path / "new"), site)
    ]
    assert thresholds == [0.75, 0]


@pytest.mark.slow
def test_a_model_that_finds_fewer_dense_breasts_than_its_parent_says_so(site, bundle):
    parent = adapt_model(site, add(site, bundle), HeldOutEvaluator(site))
    printed = densa_in_process(
        "model", "operating-point", "--threshold", 0.97, "--home", site.home
    ).stdout
    assert f"of the dense breasts, where model {parent} finds" in printed


@pytest.mark.slow
def test_a_site_sees_what_each_operating_point_costs_and_can_serve_one(site, bundle):
    model, home = (
        adapt_model(site, add(site, bundle), HeldOutEvaluator(site)),
        ("--home", site.home),
    )
    promote_model(site, model, "a test")
    points = densa_json("model", "operating-point", *home)["points"]
    found, cleared = ([e["dense"][name] for e in points] for name in ("sensitivity", "specificity"))
    assert (found, cleared) == (sorted(found, reverse=True), sorted(cleared))
    assert cleared[0] < cleared[-1]
    chosen = densa_json("model", "operating-point", "--threshold", 0.1, *home)
    assert (chosen["dense"], chosen["cross_validated"]) == (points[0]["dense"], True)
    assert chosen["agreement"]["kappa"] < chosen["beside"]["agreement"]["kappa"]
    densa_in_process("model", "promote", chosen["id"], *home)
    assert (
        densa_json("model", "operating-point", "--sensitivity", 0.99, *home)["dense"]["sensitivity"]
        == 1
    )
    assert (
        "between 0 and 1"
        in densa_in_process("model", "operating-point", "--sensitivity", 90, *home, status=2).stderr
    )
    again = adapt_model(site, chosen["id"], HeldOutEvaluator(site))
    assert site.models.manifest(again).dense_line.threshold == 0.1


@pytest.mark.parametrize(
    ("dense", "line", "density", "borderline"),
    [
        (0.35, DenseThreshold(), "b", False),
        (0.35, DenseThreshold(borderline_odds=3), "b", True),
        (0.24, DenseThreshold(borderline_odds=3), "b", False),
        (0.35, DenseThreshold(threshold=0.3), "c", True),
        (0.55, DenseThreshold(threshold=0.3), "c", False),
        (0.55, DenseThreshold(threshold=0.7), "b", False),
    ],
)
def test_the_dense_threshold_decides_between_b_and_c(dense, line, density, borderline):
    distribution = np.array([0, 1 - dense, dense, 0])
    assert (rules.median_category(distribution, line), rules.is_borderline(distribution, line)) == (
        density,
        borderline,
    )


@pytest.mark.parametrize(
    ("distribution", "near"),
    [([0.3, 0.44, 0.26, 0], "c"), ([0.45, 0.5, 0.05, 0], "a"), ([0, 0.05, 0.4, 0.55], "c")],
)
def test_a_borderline_mark_names_the_boundary_that_set_it(distribution, near):
    assert (
        rules.borderline_neighbour(rules.median_category(np.array(distribution)), distribution)
        == near
    )


def test_a_report_counts_the_errors_across_the_dense_threshold_that_are_marked():
    cohort = [
        Example(f"{at}", f"{at}", f"{at}", side, grade)
        for at, grade in enumerate([1, 1, 2, 2, 0])
        for side in "LLRR"
    ]
    dense = np.repeat([0.6, 0.9, 0.7, 0.3, 0.05], 4)
    rows = np.column_stack([0 * dense, 1 - dense, dense, 0 * dense])
    marks = CohortPredictions(cohort, rows, DenseThreshold(borderline_odds=3)).figures().borderline
    assert (marks.marked, marks.errors, marks.caught) == (3, 3, 2)


@pytest.mark.slow
def test_the_gain_page_puts_the_model_beside_training_alone(site, bundle, tmp_path):
    poor, home = add(site, shifted(bundle, 1.2)), ("--home", site.home)
    found = densa_json("model", "gain", "--out", tmp_path / "gain.html", *home)
    assert (found["verdict"], found["labelled"]) == ("worse than alone", 80)
    assert found["model"]["agreement"] == validate_model(site, poor).agreement.model_dump()
    assert found["alone"]["agreement"]["patients"] == 80
    assert found["interval"][0] < found["difference"] < found["interval"][1] < 0
    page = (tmp_path / "gain.html").read_text()
    assert f"{found['difference']:+.2f} ({found['interval'][0]:+.2f} to" in page
    assert "S0P1" not in page
    assert str(site.home / "gain.html") in densa_in_process("model", "gain", *home).stdout


@pytest.mark.slow
def test_a_site_that_trained_is_compared_on_the_patients_that_its_model_never_saw(site, bundle):
    used = site.cohorts.select(Split.TRAIN)
    site.cohorts.record(JOB, Split.TRAIN, used)
    gain = measure_federation_gain(
        site, _arrive(site, _trained_at(bundle, east=count_patients(used)))
    )
    patients = {gain.model.agreement.patients, gain.alone.agreement.patients}
    assert (patients, gain.labelled) == ({80 - len(used)}, 80)
