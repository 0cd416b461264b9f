"""Refit a model's cut points and temperature to a site's own radiologists, as a new model."""

from datetime import UTC, datetime

import numpy as np

from birads import calibration
from birads.calibration import Floats
from birads.cohort import Cohort
from birads.density import Density
from birads.errors import RefusedError
from birads.manifest import GRAPH, MANIFEST, WEIGHTS, Calibration, Manifest
from birads.study import study_grades, study_scores
from inference.bundle import Bundle
from inference.cohort_scores import require_finite, score_cohort
from inference.model import Model
from store.site.pictures import Pictures


def refit(model: Model, seen: Cohort, unseen: Cohort, pictures: Pictures) -> Calibration:
    """Patients whom the model has ``seen`` in training place the cut points, but no temperature."""
    counts = [_histogram(model, cohort, pictures) for cohort in (seen, unseen)]
    occurs = {density: any(each[density.grade].any() for each in counts) for density in Density}
    for density in (Density.B, Density.C):
        if not occurs[density]:
            raise RefusedError(
                f"No labelled study here is of category {density}, so no cut point can be fitted.",
                "Import more labels.",
            )
    fitted = calibration.fit(*counts)
    # A rare category that this site has not met yet must stay possible.
    old, (low, middle, high) = model.manifest.calibration.cut_points, fitted.cut_points
    low = low if occurs[Density.A] else middle + old[0] - old[1]
    high = high if occurs[Density.D] else middle + old[2] - old[1]
    return Calibration(cut_points=(low, middle, high), temperature=fitted.temperature)


def recalibrated(parent: Bundle, fitted: Calibration) -> Bundle:
    """The same graph under a manifest of its own, which the coordinator has not signed."""
    fields = {name: value for name, value in parent.manifest if name not in ("id", "notice")}
    now = datetime.now(UTC).replace(microsecond=0)
    fields |= {"parent": parent.manifest.id, "calibration": fitted, "created_at": now}
    files = {name: parent.files[name] for name in (GRAPH, WEIGHTS)}
    return Bundle.of(files | {MANIFEST: Manifest.seal(**fields).model_dump_json(indent=1).encode()})


def _histogram(model: Model, cohort: Cohort, pictures: Pictures) -> Floats:
    cohort, (scores,) = score_cohort([model], cohort, pictures)
    require_finite(scores)
    return calibration.histogram(study_scores(cohort, scores), np.array(study_grades(cohort)))
