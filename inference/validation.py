"""Score a site's own test patients, whom no job trains on or chooses by."""

from contextlib import suppress

import numpy as np

from birads.cohort import Cohort
from birads.errors import DensaError
from birads.metrics import agreement
from inference.model import Model
from inference.report import Report
from store.database import timestamp
from store.site.pictures import DamagedPictureError, Pictures


def validate(model: Model, cohort: Cohort, pictures: Pictures) -> Report:
    scored, scores = [], []
    for example in cohort:
        with suppress(DamagedPictureError):
            scores.append(model.score(pictures.load(example.picture)))
            scored.append(example)
    if not np.isfinite(scores).all():
        raise DensaError("The model gives scores that are not numbers.", "Do not use it.")
    return Report(
        validated_at=timestamp(),
        backend=model.reference.backend,
        agreement=agreement(scored, np.array(scores), model.manifest.calibration),
    )
