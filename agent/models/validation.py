"""Validate and calibrate a model on the patients that it has never seen."""

import logging
from typing import NamedTuple

from agent.home.job_kinds import JobKind
from agent.models.held_out_predictions import HeldOutEvaluator
from agent.models.lineage import count_unseen_patients
from agent.models.loading import load_fp32_model
from agent.models.stores import ModelStores
from birads.cohort import count_patients, sample_patients
from birads.errors import DensaError, RefusedError
from birads.plurals import count_of
from birads.split import Split
from birads.transient_faults import is_transient
from inference.calibration import recalibrate_bundle, refit_calibration
from inference.predictions import compare_with_baseline
from inference.registry import ModelRegistry, RegisteredModel
from inference.validation_report import BaselineMetrics, ValidationReport
from store.database import timestamp

log = logging.getLogger(__name__)

_CALIBRATION_PATIENTS = 2000


class DueValidation(NamedTuple):
    model_id: str
    patients: int


def validate_model(
    site: ModelStores, model_id: str, held_out: HeldOutEvaluator | None = None
) -> ValidationReport:
    """Measure the model, compare it with the serving model and its parent, and store the report.

    A failure is recorded too, unless it is the host's, so that an earlier pass no longer counts.
    """
    try:
        if damage := site.models.damage(model_id):
            raise damage
        report = _measure(site, model_id, held_out or HeldOutEvaluator(site))
    except DensaError as error:
        if not is_transient(error):
            site.models.record_validation_failure(model_id, error)
        raise
    site.models.record_validation(model_id, report)
    return report


def _measure(site: ModelStores, model_id: str, held_out: HeldOutEvaluator) -> ValidationReport:
    """A model that cannot be loaded is left out of the comparison, so that a damaged serving model
    does not block its successor. So is a serving model that has been recalled.
    """
    parent = site.models.get(model_id).parent
    predictions = held_out.predictions(model_id)
    exposure = held_out.exposure(model_id)
    serving = site.models.baseline_id()
    if serving == model_id:
        serving = None

    def compare_with(other: str) -> BaselineMetrics | None:
        try:
            baseline = held_out.predictions(other, among=predictions.cohort)
            same_scores = _have_same_scores(site.models, model_id, other)
            return compare_with_baseline(predictions, baseline, other, same_scores=same_scores)
        except (DensaError, OSError) as error:
            if is_transient(error):
                raise
            log.warning("Model %s is left out of the comparison. %s", other, error)
            return None

    against_serving = compare_with(serving) if serving else None
    if parent == serving:
        against_parent = against_serving
    elif parent and any(entry.id == parent for entry in site.models.entries()):
        against_parent = compare_with(parent)
    else:
        against_parent = None
    return ValidationReport(
        validated_at=timestamp(),
        backend=held_out.backend,
        cohort="test" if exposure.has_unknown_exposure else "unseen",
        cross_validated=bool(exposure.adapted_on),
        serving=serving,
        beside=against_serving,
        before=against_parent,
        **dict(predictions.figures()),
    )


def _have_same_scores(models: ModelRegistry, first_id: str, second_id: str) -> bool:
    first, second = models.manifest(first_id), models.manifest(second_id)
    parts = {"files", "recipe", "calibration", "local_heads"}
    return first.model_dump(include=parts) == second.model_dump(include=parts)


def calibrate_model(site: ModelStores, model_id: str) -> str:
    """Refit the calibration without the test patients, and return the new model's ID."""
    used = {
        split: sample_patients(site.cohorts.select(split), _CALIBRATION_PATIENTS)
        for split in (Split.TRAIN, Split.VALIDATION)
    }
    training, validation = used[Split.TRAIN], used[Split.VALIDATION]
    patients = count_patients(training + validation)
    min_patients = site.settings.validation.min_patients
    if patients < min_patients:
        raise RefusedError(
            f"The site has {count_of(patients, 'labelled patient')} outside the test split, "
            f"but validation.min_patients is {min_patients}.",
            "Import more labels.",
        )
    model = load_fp32_model(site, model_id)
    membership = site.membership()
    if membership is None or membership.site not in model.manifest.training.patients:
        training, validation = [], training + validation  # the model has seen none of them
    fitted = refit_calibration(model, training, validation, site.pictures)
    bundle = recalibrate_bundle(site.models.bundle(model_id), fitted)
    for split, cohort in used.items():
        site.cohorts.record(bundle.manifest.id, split, cohort)
    new_id = site.models.add(bundle, None, unsigned=True)
    site.audit.record("model_calibrated", model=new_id, parent=model_id, patients=patients)
    return new_id


def model_due_for_validation(site: ModelStores) -> DueValidation | None:
    """Return the current release or the coordinator's newest model, if it needs validating now.

    That is so if a crash kept it from being validated, or if it was validated on too few patients
    and the site now has enough.
    """
    from_jobs = [entry for entry in site.models.entries() if entry.job]
    release = site.models.releases.available()[:1]
    current = [site.models.preferred_form(each) for each in release]
    wanted = [each for each in from_jobs if each.id in current or each is from_jobs[-1]]
    wanted += [each for each in from_jobs if each.id in release and each not in wanted]
    return next(filter(None, (_due_validation(site, each) for each in wanted)), None)


def _due_validation(site: ModelStores, entry: RegisteredModel) -> DueValidation | None:
    if entry.state == "arrived" and not site.queue.holds(JobKind.VALIDATE, entry.id):
        return DueValidation(entry.id, patients=0)
    min_patients = site.settings.validation.min_patients
    report = entry.validation if entry.state in ("validated", "shadow") else None
    if report and report.agreement.patients < min_patients:
        patients = count_unseen_patients(site, entry.id)
        if patients >= min_patients:
            return DueValidation(entry.id, patients)
    return None
