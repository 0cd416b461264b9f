"""Score a site's own test patients, whom no job trains on or chooses by."""

import numpy as np

from birads import scoring
from birads.calibration import Floats, probabilities
from birads.cohort import Cohort
from birads.header import UNKNOWN_DEVICE
from birads.metrics import agreement
from birads.tally import tally
from inference.cohort_scores import require_finite, score_cohort
from inference.model import Model
from inference.report import Dense, Figures, Interval, Report, Rival
from store.database import timestamp
from store.site.pictures import Pictures


def validate(
    model: Model, cohort: Cohort, pictures: Pictures, rival: Model | None, serving: str | None
) -> Report:
    """``rival`` is the model ``serving``, unless that one cannot be loaded."""
    cohort, scores = score_cohort([model, *filter(None, [rival])], cohort, pictures)
    require_finite(scores[0])
    figures, kappas = _figures(model, cohort, scores[0])
    beside = None
    if rival and np.isfinite(scores[1]).all():
        theirs, their_kappas = _figures(rival, cohort, scores[1])
        beside = Rival(id=rival.manifest.id, gain=_interval(kappas - their_kappas), **dict(theirs))
    return Report(
        validated_at=timestamp(),
        backend=model.reference.backend,
        serving=serving,
        beside=beside,
        **dict(figures),
    )


def _figures(model: Model, cohort: Cohort, scores: Floats) -> tuple[Figures, Floats]:
    """The kappas are the cohort's and then its resamplings', which are the same for any model."""
    calibration, kappas = model.manifest.calibration, np.array([np.nan])
    if cohort:
        counts = tally(cohort, probabilities(scores, calibration))
        kappas = scoring.kappa(counts["study.confusion"].astype(np.float64), 1)
    devices: dict[str, list[int]] = {}
    for position, example in enumerate(cohort):
        devices.setdefault(example.device or UNKNOWN_DEVICE, []).append(position)
    found = agreement(cohort, scores, calibration)
    return Figures(
        agreement=found,
        interval=_interval(kappas),
        dense=Dense.of(found),
        devices={
            name: agreement([cohort[at] for at in images], scores[images], calibration)
            for name, images in sorted(devices.items())
        },
    ), kappas


def _interval(samples: Floats) -> Interval | None:
    estimate = scoring.Estimate.of(samples)
    return None if estimate.low is None or estimate.high is None else (estimate.low, estimate.high)
