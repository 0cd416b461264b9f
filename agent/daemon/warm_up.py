"""Load a model as soon as it serves, so that its first study is answered as fast as the rest."""

from agent.home.site import Site
from agent.workflows.results import serving_model
from dicom_bridge.decoders import Decoders


class WarmUp:
    def __init__(self, site: Site, *pools: Decoders) -> None:
        self._site = site
        self._pools = pools
        self._model_id: str | None = None

    def step(self) -> None:
        known, self._model_id = self._model_id, self._site.models.serving_id()
        if self._model_id not in (known, None):
            serving_model(self._site)
            for pool in self._pools if known is None else ():
                pool.warm_up()
