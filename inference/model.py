"""A loaded model: pictures in, scores out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from birads.breast import Picture
from birads.manifest import GRAPH
from birads.preprocess import Input, as_batch, preprocess
from birads.result import ModelReference
from inference.backends.base import CPU, INT8, Backend, BackendChoice, Name
from inference.backends.cache import Cache
from inference.backends.chain import Chain
from inference.backends.opening import open_backend
from inference.batching import Batcher
from inference.bundle import Bundle
from inference.choosing import Trial, preference
from store.queue import Priority


@dataclass(frozen=True)
class Setup:
    """What a site adds to a bundle: its trials of the backends, and what it has built for them."""

    trials: Sequence[Trial] = ()
    cache: Cache = Cache(None)  # noqa: RUF009
    observe: Callable[[int], None] = lambda _: None


class Model:
    """Safe to share between threads. Without a ``setup``, the backend auto runs the float graph.

    A site's bundles were searched for outside files when they arrived. Others are searched here.
    ``exact`` is the float graph, which has the last word on a study that int8 finds borderline.
    """

    def __init__(
        self, bundle: Bundle, backend: BackendChoice = "auto", setup: Setup | None = None
    ) -> None:
        if setup is None:
            bundle.refuse_outside_files()
        setup, self.manifest = setup or Setup(), bundle.manifest
        self.trials, names = list(setup.trials), preference(backend, setup.trials)
        shape = self.manifest.recipe.height, self.manifest.recipe.width
        self.exact: Model | None = Model(bundle, CPU, setup) if INT8 in names else None
        opened: dict[Name, Backend] = {CPU: self.exact.chain.backend} if self.exact else {}
        # The chain keeps its opener for a fallback, and with that the graph if it may need it.
        graph = bundle.files[GRAPH] if {*names} - {INT8, *opened} else b""

        def opener(name: Name) -> Backend:
            return opened.get(name) or open_backend(name, graph, shape, setup.cache)

        self.chain: Chain = Chain(names, opener, strict=backend != "auto")
        self._batcher = Batcher(self.chain, setup.observe)

    @property
    def reference(self) -> ModelReference:
        return ModelReference(id=self.manifest.id, backend=self.chain.name)

    def prepare(self, picture: Picture) -> Input:
        return preprocess(picture, self.manifest.recipe)

    def score_all(
        self, inputs: Sequence[Input], priority: Priority = Priority.LIVE
    ) -> tuple[list[float], Name]:
        """The raw scores, on the scale of the categories 0 to 3, and the backend that gave them."""
        if not inputs:
            return [], self.chain.name
        scores, name = self._batcher.score(as_batch(np.stack(inputs)), priority)
        return scores.tolist(), name

    def score(self, picture: Picture) -> float:
        return self.score_all([self.prepare(picture)])[0][0]
