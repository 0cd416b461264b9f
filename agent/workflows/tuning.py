"""Put a model's backends through the parity gate, and know when that is due."""

from datetime import UTC, datetime, timedelta

from agent.home.site import Site
from agent.workflows.loading import QUANTISING_STUDIES, int8_graph, load_model
from birads.cohort import Cohort, studies_of
from inference.backends import host
from inference.backends.base import CPU, INT8, BackendError, Name
from inference.backends.opening import int8_key
from inference.choosing import MIN_STUDIES, Trial
from inference.model import Model
from inference.trials import try_backends
from store.database import timestamp

_MAX_STUDIES = 500
_ENOUGH = MIN_STUDIES + QUANTISING_STUDIES
_AGAIN = timedelta(days=1)


def tune_model(site: Site, model_id: str) -> list[Trial]:
    """The gate takes the latest studies. The graph is quantised on others, just before them."""
    cohort = site.cohorts.latest(_MAX_STUDIES + QUANTISING_STUDIES)
    studies: list[Cohort] = [[cohort[at] for at in each] for each in studies_of(cohort)]
    gate, samples = (
        [example for study in part for example in study]
        for part in (studies[:-QUANTISING_STUDIES], studies[-QUANTISING_STUDIES:])
    )
    models: dict[Name, Model] = {CPU: load_model(site, model_id, CPU)}
    failed = []
    for name in (name for name in host.available() if name != CPU):
        try:
            if name == INT8:
                int8_graph(site, site.models.bundle(model_id), samples)
            models[name] = load_model(site, model_id, name)
        except BackendError as error:
            failed.append(Trial(backend=name, tried_at=timestamp(), fault=error.cause))
    site.tuning.record(model_id, trials := [*try_backends(models, gate, site.pictures), *failed])
    return trials


def is_tuning_due(site: Site, model_id: str) -> bool:
    """A trial that was cut short by a fault, or by too few studies, is repeated after a day."""
    backend, trials = site.settings.inference.backend, site.tuning.trials(model_id)
    studies = len(site.cohorts.latest_studies(_ENOUGH))
    if backend == CPU or studies < (1 if backend == INT8 and not trials else _ENOUGH):
        return False
    has_int8 = any(each.backend == INT8 and not each.fault for each in trials)
    if not trials or (has_int8 and not site.tuning.cache(model_id).holds(*int8_key())):
        return True
    stale = timestamp(datetime.now(UTC) - _AGAIN)
    return any(not each.is_conclusive and each.tried_at < stale for each in trials)
