"""A model graph's outputs for some images, and their conversion to probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from birads.calibration import Floats, category_probabilities
from birads.cohort import Cohort
from birads.density import GRADES
from birads.header import ImageSource
from birads.manifest import LocalHeads, Manifest

Sources = Sequence[ImageSource | None]
"""One for each image. None stands for the site's default head."""


@dataclass(frozen=True)
class ImageScores:
    """A row for each image. ``features`` has no columns unless they were asked for."""

    scores: Floats
    features: NDArray[np.float32]

    @classmethod
    def joined(cls, parts: Sequence["ImageScores"]) -> "ImageScores":
        if not parts:
            return cls(np.empty(0), np.empty((0, 0), np.float32))
        scores, features = [each.scores for each in parts], [each.features for each in parts]
        return cls(np.concatenate(scores), np.concatenate(features))

    def __getitem__(self, rows: NDArray[Any]) -> "ImageScores":
        return ImageScores(self.scores[rows], self.features[rows])

    def with_local_heads(self, heads: LocalHeads | None, sources: Sources) -> Floats:
        """Return the scores with each source's local head added."""
        if heads is None:
            return self.scores
        scores = self.scores.copy()
        for source, rows in _rows_by_source(sources).items():
            head = heads.for_source(source)
            # Row by row, so that a score does not depend on its batch, to the last bit.
            scores[rows] += (self.features[rows] * np.array(head.weights)).sum(axis=1) + head.bias
        return scores

    def probabilities(self, manifest: Manifest, cohort: Cohort) -> Floats:
        """Return the four categories' probabilities for each image, as that model serves them."""
        if manifest.local_heads is None:
            return category_probabilities(self.scores, manifest.calibration)
        return self.local_probabilities(manifest.local_heads, [each.source for each in cohort])

    def local_probabilities(self, heads: LocalHeads, sources: Sources) -> Floats:
        scores, probabilities = (
            self.with_local_heads(heads, sources),
            np.empty((len(sources), GRADES)),
        )
        for source, rows in _rows_by_source(sources).items():
            probabilities[rows] = category_probabilities(
                scores[rows], heads.for_source(source).calibration
            )
        return probabilities


def _rows_by_source(sources: Sources) -> dict[ImageSource | None, list[int]]:
    rows: dict[ImageSource | None, list[int]] = {}
    for position, source in enumerate(sources):
        rows.setdefault(source, []).append(position)
    return rows
