"""Adapt a model to a site's own labels."""

from agent.models.held_out_predictions import HeldOutEvaluator
from agent.models.lineage import adaptation_cohort_name, unadapted_ancestor
from agent.models.stores import ModelStores
from birads.cohort import UNLABELLED, Cohort, count_patients
from birads.density import Density
from birads.errors import RefusedError
from birads.plurals import count_of
from inference.adaptation import MIN_PATIENTS
from runtime.progress import report_progress


def adapt_model(site: ModelStores, model_id: str, held_out: HeldOutEvaluator) -> str:
    """Fit new heads on the site's labels, and return the new model's ID.

    The fit starts from the model as it was before any adaptation, and keeps the dense threshold.
    """
    parent = unadapted_ancestor(site.models, model_id)
    labelled = held_out.adaptation_cohort(parent)
    require_enough_labels(labelled)
    cohort, fitter = held_out.fitter(parent, labelled)
    require_enough_labels([example for example in cohort if example.grade != UNLABELLED])
    report_progress("Fitting the heads")
    heads = fitter.fit().model_copy(update={"site": site.settings.site})
    dense_threshold = site.models.manifest(model_id).dense_line
    bundle = site.models.bundle(parent).child(local_heads=heads, dense_line=dense_threshold)
    new_id = bundle.manifest.id
    used_pictures = {example.picture for example in cohort}
    fitted_on = {
        split: [example for example in examples if example.picture in used_pictures]
        for split, examples in held_out.labelled.items()
    }
    # Record the patients first, so that a crash cannot leave a model for which they look unseen.
    site.frozen_cohorts.keep(adaptation_cohort_name(new_id), fitted_on)
    for split, examples in fitted_on.items():
        site.cohorts.record(new_id, split, examples)
    site.models.add(bundle, None, unsigned=True)
    site.audit.record("model_adapted", model=new_id, parent=parent, patients=heads.patients)
    return new_id


def require_enough_labels(cohort: Cohort) -> None:
    """Raise RefusedError unless a head can be fitted on this cohort."""
    if (patients := count_patients(cohort)) < MIN_PATIENTS:
        raise RefusedError(
            f"The site has {count_of(patients, 'patient')} with an independent label, "
            f"but at least {MIN_PATIENTS} are needed.",
            "Import more labels. `densa labels status` shows which ones can be used.",
        )
    if len({example.grade >= Density.C.grade for example in cohort}) < 2:
        raise RefusedError(
            "The labelled studies are all dense, or none is, so no dense threshold can be fitted.",
            "Import labels of both dense (c, d) and non-dense (a, b) studies.",
        )
