"""Score a site's stored images with several models, reading each picture once."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from birads.calibration import Floats
from birads.cohort import Cohort
from birads.errors import DensaError
from birads.image_scores import ImageScores
from birads.plausibility import recipe_misses_breast
from birads.preprocess import ModelInput, preprocess
from inference.backends.base import MAX_BATCH
from inference.model import Model
from runtime.progress import report_progress
from store.site.pictures import DamagedPictureError, PictureStore


def score_cohort(
    models: Sequence[Model], cohort: Cohort, pictures: PictureStore, batch_size: int = MAX_BATCH
) -> tuple[Cohort, list[ImageScores]]:
    """Return the images that can be read and cropped, and each graph's outputs for them."""
    recipes = {model.manifest.recipe for model in models}
    step = f"Scoring images with model {' and '.join(model.manifest.id for model in models)}"
    readable: Cohort = []
    scores: list[list[ImageScores]] = [[] for _ in models]
    for start in range(0, len(cohort), batch_size):
        report_progress(step, start, len(cohort))
        inputs: dict[object, list[ModelInput]] = {recipe: [] for recipe in recipes}
        for example in cohort[start : start + batch_size]:
            with suppress(DamagedPictureError):
                picture = pictures.load(example.picture)
                if any(recipe_misses_breast(picture, recipe) for recipe in recipes):
                    continue
                readable.append(example)
                for recipe in recipes:
                    inputs[recipe].append(preprocess(picture, recipe))
        for model, found in zip(models, scores, strict=True):
            if batch := inputs[model.manifest.recipe]:
                found.append(model.run(batch)[0])
    return readable, [ImageScores.joined(each) for each in scores]


def require_finite(scores: Floats) -> None:
    if not np.isfinite(scores).all():
        raise DensaError("The model gives scores that are not numbers.", "Do not use it.")
