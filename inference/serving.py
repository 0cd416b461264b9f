"""The model that serves now, loaded once and swapped when the registry says so."""

import threading

from inference.backends import BackendChoice
from inference.model import Model
from inference.registry import Registry


class Serving:
    def __init__(self, registry: Registry, backend: BackendChoice) -> None:
        self._registry = registry
        self._backend = backend
        self._lock = threading.Lock()
        self._model: Model | None = None

    def model(self) -> Model | None:
        """The promoted model, if any. Keep it for a whole study, so that one model scores it."""
        with self._lock:
            wanted = self._registry.serving_id()
            if wanted is None:
                self._model = None
            elif self._model is None or self._model.manifest.id != wanted:
                self._model = Model(self._registry.bundle(wanted), self._backend)
            return self._model
