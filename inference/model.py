"""A loaded model: pictures in, scores out."""

import numpy as np

from birads.breast import Picture
from birads.manifest import GRAPH
from birads.preprocess import as_batch, preprocess
from birads.result import ModelReference
from inference.backends import BackendChoice, open_backend
from inference.bundle import Bundle


class Model:
    """Safe to share between threads."""

    def __init__(self, bundle: Bundle, backend: BackendChoice = "auto") -> None:
        bundle.refuse_outside_files()
        self.manifest = bundle.manifest
        self._backend = open_backend(bundle.files[GRAPH], self.manifest.recipe, backend)
        self.reference = ModelReference(id=self.manifest.id, backend=self._backend.name)

    def score(self, picture: Picture) -> float:
        """The raw score, on the scale of the categories 0 to 3."""
        image = preprocess(picture, self.manifest.recipe)
        return float(self._backend.run(as_batch(image[np.newaxis]))[0])
