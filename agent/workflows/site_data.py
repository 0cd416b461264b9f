"""The site's store as the federation's client sees it."""

import logging

from agent.home.site import Site
from agent.workflows.kinds import ALONE, VALIDATE
from birads.breast import Picture
from birads.cohort import Cohort
from birads.metrics import Agreement
from birads.split import Split
from inference.bundle import Bundle
from store.site.pictures import DamagedPictureError

log = logging.getLogger(__name__)


class StoredSiteData:
    def __init__(self, site: Site, bundle_key: str) -> None:
        self._site = site
        self._bundle_key = bundle_key

    def cohort(self, job_id: str, split: Split) -> Cohort:
        cohort = self._site.cohorts.select(split)
        self._site.cohorts.record(job_id, split, cohort)
        return cohort

    def picture(self, name: str) -> Picture | None:
        try:
            return self._site.pictures.load(name)
        except DamagedPictureError as error:
            log.warning("%s It is left out of the job.", error.problem)
            return None

    def keep_alone_result(self, job_id: str, agreement: Agreement) -> None:
        self._site.facts.set(ALONE, {"job": job_id, **agreement.model_dump(mode="json")})

    def receive_bundle(self, job_id: str, files: dict[str, bytes]) -> None:
        model_id = self._site.models.add(Bundle.of(files), self._bundle_key, job=job_id)
        self._site.queue.put(VALIDATE, model_id)
