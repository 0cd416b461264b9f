"""A model's ancestors, and which of a site's patients they were trained on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from agent.models.stores import ModelStores
from birads.errors import DensaError
from birads.manifest import WEIGHTS, Manifest
from birads.plurals import count_of
from birads.split import TEST_SHARE, Split
from birads.transient_faults import is_transient
from federation.answer_quota import SENT_EVENT
from federation.job import STORED_WEIGHTS
from federation.protocol import OutputKind
from inference.registry import ModelRegistry
from store.audit import AuditLog

_NO_STATISTIC = {OutputKind.READY, OutputKind.RECEIPT, OutputKind.REFUSAL}


@dataclass(frozen=True)
class ModelOrigin:
    """A model's manifest, and the federated job that made it, if that is known."""

    manifest: Manifest
    job: str | None


@dataclass(frozen=True)
class TrainingExposure:
    """Which of the site's patients a model has seen.

    The network or its calibration was fitted on the patients in ``seen``. With
    ``has_unknown_exposure``, it may have seen any patient outside the test split. The patients in
    ``adapted_on`` were used only for the heads of the model ``adaptation``, so they can still be
    scored by cross-validation.
    """

    seen: frozenset[str]
    has_unknown_exposure: bool
    adapted_on: frozenset[str] = frozenset()
    adaptation: str | None = None
    is_adaptation_unrecorded: bool = False

    def has_seen(self, patient: str, split: Split) -> bool:
        return patient in self.seen or (self.has_unknown_exposure and split is not Split.TEST)

    def has_used(self, patient: str, split: Split) -> bool:
        """Whether any part of the model may have been fitted on her, its adapted heads included."""
        is_adapted_on = self.is_adaptation_unrecorded or patient in self.adapted_on
        return is_adapted_on or self.has_seen(patient, split)


def training_exposure(
    site: ModelStores, model_id: str, unregistered: Sequence[ModelOrigin] = ()
) -> TrainingExposure:
    """Compare the site's record of each job's patients with what the manifests state.

    The model and its ancestors may be among ``unregistered``, which the site need not hold.
    """
    lineage, is_complete = _lineage(site.models, model_id, unregistered)
    site_names = {site.settings.site}
    if membership := site.membership():
        site_names.add(membership.site)
    trained: set[str] = set()
    calibrated: set[str] = set()
    stated_patients = 0
    for origin in lineage:
        manifest = origin.manifest
        counts = [count for name, count in manifest.training.patients.items() if name in site_names]
        if counts:
            stated_patients = max(stated_patients, 1, *counts)
        if origin.job:
            splits = _splits_used(site.audit, origin.job, is_in_manifest=bool(counts))
            trained |= site.cohorts.used_by(origin.job, splits)
        if not manifest.is_adapted:
            calibrated |= site.cohorts.used_by(manifest.id, list(Split))
    exposure = TrainingExposure(
        seen=frozenset(trained | calibrated),
        has_unknown_exposure=not is_complete or len(trained) < stated_patients,
    )
    heads = lineage[0].manifest.local_heads if lineage else None
    if heads is None or heads.origin != "adaptation":
        return exposure
    for manifest in (origin.manifest for origin in lineage):
        patients = site.cohorts.used_by(manifest.id, list(Split))
        if patients and manifest.local_heads == heads:
            return replace(exposure, adapted_on=frozenset(patients), adaptation=manifest.id)
    return replace(exposure, is_adaptation_unrecorded=heads.site in site_names)


def adaptation_cohort_name(adaptation: str) -> str:
    """Name the frozen cohort that an adaptation was fitted on. No job can use such a name."""
    return f"adaptation:{adaptation}"


def count_unseen_patients(site: ModelStores, model_id: str) -> int:
    """Count the patients that the model can be validated on now."""
    exposure = training_exposure(site, model_id)
    splits = site.cohorts.patients_fit_to_test()
    return sum(not exposure.has_seen(patient, split) for patient, split in splits.items())


def count_patients_needed(site: ModelStores) -> int:
    """Estimate how many more labelled patients are needed to validate the newest or next model."""
    min_patients = site.settings.validation.min_patients
    if site.cohorts.surely_has_unseen_patients(min_patients):
        return 0  # the exact count reads every patient that a model has seen
    entries = site.models.entries()
    if entries and not training_exposure(site, entries[-1].id).has_unknown_exposure:
        return max(min_patients - count_unseen_patients(site, entries[-1].id), 0)
    _, patients = site.cohorts.count()
    return round(max(min_patients - patients[Split.TEST], 0) / TEST_SHARE)


def describe_patients_needed(site: ModelStores, needed: int) -> str | None:
    """Say which model `count_patients_needed` has counted for."""
    if not needed:
        return None
    patients = (
        f"about {count_of(needed, 'more patient')} with images, and with a density that was "
        "reported without seeing Densa's result"
    )
    if site.models.entries():
        return f"To validate its newest model, the site needs {patients}."
    return (
        f"To validate a model that it helps to train, the site needs {patients}. For a model that "
        f"was trained without it, {site.settings.validation.min_patients:,} in all are enough."
    )


def unadapted_ancestor(models: ModelRegistry, model_id: str) -> str:
    """Return the model itself, or its nearest ancestor at this site that is not an adaptation."""
    entries = {entry.id: entry for entry in models.entries()}
    while models.manifest(model_id).is_adapted and entries[model_id].parent in entries:
        model_id = entries[model_id].parent or model_id
    return model_id


def _lineage(
    models: ModelRegistry, model_id: str, unregistered: Sequence[ModelOrigin]
) -> tuple[list[ModelOrigin], bool]:
    """Return the model and its ancestors, and whether the site has all of them.

    An ancestor is a parent, or a model whose weights a job started from.
    """
    given = {each.manifest.id: each for each in unregistered}
    jobs = {each: origin.job for each, origin in given.items()}
    jobs |= {entry.id: entry.job or jobs.get(entry.id) for entry in models.entries()}

    def manifest_of(each: str) -> Manifest | None:
        return given[each].manifest if each in given else _readable_manifest(models, each)

    def first_with_weights(digest: str) -> str:
        manifests = filter(None, map(manifest_of, jobs))
        matches = [each for each in manifests if each.files[WEIGHTS] == digest]
        return min(matches, key=lambda each: each.parent is not None).id if matches else ""

    lineage: list[ModelOrigin] = []
    visited = set()
    while model_id not in visited:
        visited.add(model_id)
        manifest = manifest_of(model_id) if model_id in jobs else None
        if manifest is None:
            return lineage, False
        lineage.append(ModelOrigin(manifest, jobs[model_id]))
        initial_weights = str(manifest.training.job.get("weights", ""))
        if manifest.parent:
            model_id = manifest.parent
        elif initial_weights.startswith(STORED_WEIGHTS):
            model_id = first_with_weights(initial_weights.removeprefix(STORED_WEIGHTS))
        else:
            break
    return lineage, True


def _readable_manifest(models: ModelRegistry, model_id: str) -> Manifest | None:
    try:
        return models.manifest(model_id)
    except (DensaError, OSError) as error:
        if is_transient(error):
            raise
        return None


def _splits_used(audit: AuditLog, job_id: str, *, is_in_manifest: bool) -> list[Split]:
    """Return the splits that a job used, without those for which the site sent only refusals.

    A split is recorded for the job before it turns out to be smaller than policy.min_cohort, so
    only the audit log shows that nothing was computed from it.
    """

    def was_refused(split: Split) -> bool:
        kinds = audit.kinds(SENT_EVENT, job=job_id, split=split)
        return OutputKind.REFUSAL in kinds and kinds <= _NO_STATISTIC

    if not was_refused(Split.VALIDATION):  # a site that only evaluates scores both as validation
        return [Split.TRAIN, Split.VALIDATION]
    return [Split.TRAIN] if is_in_manifest or not was_refused(Split.TRAIN) else []
