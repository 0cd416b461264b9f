"""A loaded model, which scores pictures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from birads.breast_mask import BreastMask, Picture
from birads.header import ImageSource
from birads.image_scores import ImageScores, Sources
from birads.manifest import GRAPH
from birads.model_input import as_batch
from birads.preprocess import ModelInput, preprocess
from birads.result import ModelReference
from inference.backends.base import (
    CPU,
    INT8,
    MAX_BATCH,
    BackendChoice,
    BackendName,
    DeviceChoice,
    InferenceBackend,
)
from inference.backends.cache import EngineCache
from inference.backends.factory import open_backend
from inference.backends.fallback import FallbackChain
from inference.batching import DynamicBatcher
from inference.bundle import Bundle
from inference.parity import ParityCheck, rank_backends
from store.queue import Priority


@dataclass(frozen=True)
class BackendSetup:
    """A site's parity checks and engine cache for a model, and a callback for batch sizes."""

    parity_checks: Sequence[ParityCheck] = ()
    cache: EngineCache = EngineCache(None)  # noqa: RUF009
    observe: Callable[[int], None] = lambda _: None
    device: DeviceChoice = "auto"


class Model:
    """Safe to share between threads. Without a ``setup``, the backend auto runs the FP32 graph.

    A site's bundles were checked for external data when they arrived. Others are checked here.
    If INT8 is used, ``fp32_model`` scores a study again when its score is near a cut point.
    The backend also returns the features if the model has local heads, or with ``with_features``.
    """

    def __init__(
        self,
        bundle: Bundle,
        backend: BackendChoice = "auto",
        setup: BackendSetup | None = None,
        *,
        with_features: bool = False,
    ) -> None:
        if setup is None:
            bundle.reject_external_data()
            setup = BackendSetup()
        self.manifest = bundle.manifest
        self.parity_checks = list(setup.parity_checks)
        names = rank_backends(backend, setup.parity_checks, setup.device)
        shape = self.manifest.recipe.height, self.manifest.recipe.width
        with_features = with_features or self.manifest.local_heads is not None
        self.fp32_model: Model | None = None
        if INT8 in names:
            self.fp32_model = Model(bundle, CPU, setup, with_features=with_features)
        opened: dict[BackendName, InferenceBackend] = (
            {CPU: self.fp32_model.chain.backend} if self.fp32_model else {}
        )
        # The chain keeps `opener` for a fallback, so it refers to the graph only if it needs it.
        graph = bundle.files[GRAPH] if {*names} - {INT8, *opened} else b""

        def opener(name: BackendName) -> InferenceBackend:
            return opened.get(name) or open_backend(
                name, graph, shape, setup.cache, with_features=with_features, device=setup.device
            )

        self.chain: FallbackChain = FallbackChain(names, opener, strict=backend != "auto")
        self._batcher = DynamicBatcher(self.chain, setup.observe)

    @property
    def reference(self) -> ModelReference:
        return ModelReference(id=self.manifest.id, backend=self.chain.name)

    def prepare(self, picture: Picture, mask: BreastMask | None = None) -> ModelInput:
        return preprocess(picture, self.manifest.recipe, mask)

    def run(
        self, inputs: Sequence[ModelInput], priority: Priority = Priority.LIVE
    ) -> tuple[ImageScores, BackendName]:
        """Return the graph's outputs for one or more inputs, and the backend that gave them."""
        parts = [inputs[start : start + MAX_BATCH] for start in range(0, len(inputs), MAX_BATCH)]
        # Several batches run at background priority, so that no study waits for all of them.
        batch_priority = priority if len(parts) == 1 else Priority.BACKGROUND
        results = [self._batcher.score(as_batch(np.stack(part)), batch_priority) for part in parts]
        name = results[0][1]
        if name != results[-1][1]:  # another backend has taken over
            return self.run(inputs, priority)
        rows = np.concatenate([outputs for outputs, _ in results]).reshape(len(inputs), -1)
        return ImageScores(rows[:, 0].astype(np.float64), rows[:, 1:]), name

    def score_all(
        self,
        inputs: Sequence[ModelInput],
        priority: Priority = Priority.LIVE,
        sources: Sources | None = None,
    ) -> tuple[list[float], BackendName]:
        """Return the raw scores, on the categories' scale of 0 to 3, and the backend used.

        ``sources`` choose among the model's local heads.
        """
        if not inputs:
            return [], self.chain.name
        outputs, name = self.run(inputs, priority)
        scores = outputs.with_local_heads(
            self.manifest.local_heads, sources or [None] * len(inputs)
        )
        return scores.tolist(), name

    def score(self, picture: Picture, source: ImageSource | None = None) -> float:
        return self.score_all([self.prepare(picture)], sources=[source])[0][0]
