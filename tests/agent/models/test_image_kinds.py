"""Each kind of image from a device is validated, adapted and monitored apart."""

import json
from dataclasses import replace

import numpy as np
import pytest

from agent.health.device_drift import update_device_drift
from agent.health.drift_metrics import load_device_drift
from agent.health.drift_observer import DriftObserver
from agent.home.job_kinds import JobKind
from agent.models.promotion import promote_model
from agent.models.validation import validate_model
from agent.pipeline.ingest import import_files
from agent.pipeline.unvalidated_sources import ValidatedSources
from birads.cohort import Example
from birads.header import ImageKind, ImageSource
from birads.image_scores import ImageScores
from birads.manifest import DenseThreshold, Manifest
from birads.metrics import Agreement
from inference.adaptation import HeadFitter, HeadPrior
from inference.predictions import CohortPredictions
from inference.validation_report import ValidationReport, ValidationThresholds
from store.queue import Priority, QueuedJob
from tests.support.daemons import densa_in_process, densa_json
from tests.support.images import copies, enter, save, study, synthetic, today
from tests.support.ris import label

TRUE, SYNTHETIC = ImageKind.TRUE_2D, ImageKind.SYNTHETIC_2D
CRISP = "Densa phantom crisp"
PRIOR = HeadPrior(np.ones(5), (0.25, 0.25, 0.25, 0.25), 0.25)


def _both_kinds(patients):
    """One device, whose synthetic views score a category lower than its true ones."""
    random = np.random.default_rng(0)
    cohort = [
        Example(f"{at} {kind}", f"{at:03}", f"{at}", "L", at % 4, device="M", kind=kind, view="CC")
        for at in range(patients)
        for kind in (TRUE, SYNTHETIC)
    ]
    scores = np.array([each.grade - (each.kind is SYNTHETIC) for each in cohort], float)
    features = random.normal(size=(len(cohort), 5)).astype("f")
    return cohort, ImageScores(scores + random.normal(0, 0.1, len(cohort)), features)


def _report(cohort, probabilities):
    figures = CohortPredictions(cohort, probabilities, DenseThreshold()).figures()
    return ValidationReport(validated_at="", backend="", **dict(figures))


def test_a_kind_is_validated_on_its_own_images_although_the_true_ones_are_served():
    cohort, _ = _both_kinds(40)
    called = [each.grade if each.kind is TRUE else 3 - each.grade for each in cohort]
    report = _report(cohort, np.eye(4)[called])
    assert (report.agreement.studies, report.agreement.kappa, report.devices["M"].kappa) == (
        40,
        1,
        1,
    )
    assert report.kinds[TRUE]["M"].kappa == 1 > 0 > report.kinds[SYNTHETIC]["M"].kappa
    (warning,) = report.warnings(ValidationThresholds())
    assert "M, synthetic 2D" in warning


def test_each_kind_gets_its_own_head():
    cohort, outputs = _both_kinds(40)
    kappas = {}
    for by_kind in (False, True):
        fitter = HeadFitter(cohort, outputs, PRIOR, by_kind=by_kind)
        report = _report(cohort, fitter.cross_validate(cohort, outputs))
        kappas[by_kind] = report.kinds[SYNTHETIC]["M"].kappa
    heads = fitter.fit()
    assert (list(heads.devices), heads.patients) == (["M", "M, synthetic 2D"], 40)
    assert kappas[False] < 0.6 < 0.9 < kappas[True]


def test_a_second_kind_adds_no_weight_to_its_patient():
    cohort, outputs = _both_kinds(20)
    rows = np.arange(0, len(cohort), 2)
    alone = HeadFitter(cohort[::2], outputs[rows], PRIOR).fit()
    doubled = HeadFitter(cohort, outputs[rows.repeat(2)], PRIOR).fit()
    assert doubled.default.weights == pytest.approx(alone.default.weights)
    cut_points = alone.default.calibration.cut_points
    assert doubled.default.calibration.cut_points == pytest.approx(cut_points)


def test_an_older_manifests_head_serves_every_kind_of_its_device(small_bundle):
    cohort, outputs = _both_kinds(60)
    two_devices = [
        replace(each, device=each.kind, kind=TRUE, study=each.picture) for each in cohort
    ]
    older = HeadFitter(two_devices, outputs, PRIOR).fit()
    newer = HeadFitter(cohort, outputs, PRIOR).fit()
    assert "by_kind" not in older.model_dump()
    assert older.for_source(ImageSource("2d", SYNTHETIC)) == older.devices["2d"]
    assert newer.for_source(ImageSource("M", ImageKind.FILM)) == newer.default
    parent = Manifest.parse((small_bundle / "manifest.json").read_bytes())
    training = parent.training.model_copy(update={"feature_mean": (0,) * 5})
    children = [parent.child(local_heads=each, training=training) for each in (older, newer)]
    assert [Manifest.parse(each.model_dump_json().encode()).format for each in children] == [2, 3]


ENOUGH = Agreement(patients=10, studies=10, kappa=1, confusion=[[0] * 4] * 4)
FEW = ENOUGH.model_copy(update={"patients": 9})
BY_KIND = {
    "devices": {"A": ENOUGH, "B": ENOUGH},
    "kinds": {TRUE: {"A": ENOUGH, "B": ENOUGH}, SYNTHETIC: {"A": ENOUGH, "B": FEW}},
}


@pytest.mark.parametrize(
    ("recorded", "source", "marks"),
    [
        (BY_KIND, ("A", SYNTHETIC), []),
        (BY_KIND, ("B", SYNTHETIC), ["kind"]),
        (BY_KIND, ("C", SYNTHETIC), ["device"]),
        (BY_KIND, ("C", ImageKind.FILM), ["device", "kind"]),
        ({"devices": {"A": ENOUGH}}, ("A", TRUE), []),
        ({"devices": {"A": ENOUGH}}, ("A", SYNTHETIC), ["kind"]),
        ({}, ("A", TRUE), []),
        ({}, ("A", SYNTHETIC), ["kind"]),
    ],
)
def test_what_a_validation_covers(recorded, source, marks):
    report = ValidationReport(validated_at="", backend="", agreement=ENOUGH, **recorded)
    warnings = ValidatedSources.of(report, 10).warnings(ImageSource(*source))
    assert warnings == [f"unvalidated_{each}" for each in marks]


def test_a_kind_is_marked_until_the_model_is_validated_on_it(tomosynthesis_site):
    site, labelled = tomosynthesis_site.site, list(copies(today()[0], 3))
    site.settings_file.change({"validation.min_patients": 3})
    label(site, {f"P{number}": "c" for number in range(3)})
    tomosynthesis_site.take(labelled)
    validate_model(site, site.models.serving_id())
    result = tomosynthesis_site.take([synthetic(today("BEFORE")[0])])
    assert (result.unvalidated_device, result.unvalidated_kind) == (False, True)
    assert result.images[0].warnings == ("unvalidated_kind",)
    assert "not validated on synthetic 2D images from this device" in result.notice
    tomosynthesis_site.take([synthetic(each) for each in labelled])
    printed = densa_in_process("model", "validate", "--home", site.home).stdout
    assert f"{CRISP}, synthetic 2D, 3 patients" in printed
    result = tomosynthesis_site.take([synthetic(today("AFTER")[0])])
    assert (result.unvalidated_kind, result.images[0].warnings) == (False, ())
    assert "validated" not in result.notice


@pytest.mark.slow
def test_an_adapted_model_serves_and_exports_a_kinds_head(
    tomosynthesis_site, synthetic_decoders, tmp_path
):
    def darker(image):
        return synthetic(image, PixelData=(image.pixel_array * 0.7).astype(np.uint16).tobytes())

    site = tomosynthesis_site.site
    labels = {f"P{number}": "abcd"[number % 4] for number in range(32)}
    images = [study(name, density)[0] for name, density in labels.items()]
    list(
        import_files(
            site, synthetic_decoders, save([*images, *map(darker, images)], tmp_path / "old")
        )
    )
    label(site, labels)
    adapted = densa_json("model", "adapt", "--home", site.home)
    assert adapted["adapted_devices"] == [CRISP, f"{CRISP}, synthetic 2D"]
    assert adapted["kinds"]["synthetic_2d"][CRISP]["patients"] == 32
    promote_model(site, adapted["id"], "a test")
    view = darker(study("NEW", "c")[0])
    as_true = study("OTHER", PixelData=view.PixelData)[:1]
    served, with_other_head = tomosynthesis_site.take([view]), tomosynthesis_site.take(as_true)
    assert served.probabilities != with_other_head.probabilities
    assert served.unvalidated_kind is False
    name, out = f"{CRISP}, synthetic 2D", tmp_path / "model.onnx"
    densa_in_process("model", "export", "--out", out, "--device", name, "--home", site.home)
    fitted = site.models.manifest(adapted["id"]).calibration_for(ImageSource(CRISP, SYNTHETIC))
    exported = json.loads(out.with_name("model.onnx.json").read_text())
    assert exported["calibration"] == fitted.model_dump(mode="json")


def test_a_study_is_observed_under_the_kind_that_was_served(tomosynthesis_site):
    site, image = tomosynthesis_site.site, today()[0]
    observer, kinds = DriftObserver(site), []
    for arriving in (synthetic(image), image):
        uid = tomosynthesis_site.take([arriving]).study_instance_uid
        observer.observe(QueuedJob(0, JobKind.OBSERVE_DRIFT, uid, 0, Priority.BACKGROUND))
        kinds += [each.kind for each in site.drift_observations.sources()]
    assert kinds == [SYNTHETIC, TRUE]


def test_each_kind_has_its_own_reference_and_a_missing_view_counts_against_the_last(site):
    random = np.random.default_rng(0)

    def findings_after(count, kind, shift=0):
        with site.db.transaction():
            for number in range(count):
                uid = enter(site, name := f"A{site.studies.count()}", name)
                grade, signature = (
                    (number % 4, random.normal(shift, size=12)) if kind else (None, None)
                )
                site.drift_observations.add(
                    uid, ("M", ""), kind, validates=False, grade=grade, signature=signature
                )
        update_device_drift(site)
        return {each.title: each.findings for each in load_device_drift(site.shared_state)}

    findings_after(60, TRUE)
    assert findings_after(95, SYNTHETIC, shift=2) == {"M": (), "M, synthetic 2D": ()}
    assert findings_after(30, None) == {"M": (), "M, synthetic 2D": ("not_assessed_risen",)}
