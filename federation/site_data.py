"""All that the client needs from a site. The client knows no store and no DICOM."""

from typing import Protocol

from birads.breast import Picture
from birads.cohort import Cohort
from birads.metrics import Agreement
from birads.split import Split


class SiteData(Protocol):
    def cohort(self, job_id: str, split: Split) -> Cohort:
        """The labelled images of one split, noted as used by this job."""

    def picture(self, name: str) -> Picture | None:
        """None for a picture that is damaged or gone."""

    def keep_alone_result(self, job_id: str, agreement: Agreement) -> None:
        """Keep, on site, how a model from this site's patients alone does on its test patients."""

    def receive_bundle(self, job_id: str, files: dict[str, bytes]) -> None:
        """Check and store a bundle, or raise a DensaError."""
