"""Whether the model behind a result was trained on the study's patient."""

from collections.abc import Callable
from functools import cache, partial

from agent.models.lineage import training_exposure
from agent.models.stores import ModelStores
from agent.results.labelled_studies import LabelledStudy


def training_overlap(site: ModelStores) -> Callable[[LabelledStudy], bool]:
    """Return a test that is true in doubt. It works out each model's patients only once."""
    exposure_of = cache(partial(training_exposure, site))

    def may_be_trained_on(study: LabelledStudy) -> bool:
        model = study.result.model
        if not (model and study.person and study.split):
            return True
        return exposure_of(model.id).has_used(study.person, study.split)

    return may_be_trained_on
