"""The content and the header that the structured report and the Secondary Capture share."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version

from pydicom import config
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import DataElement
from pydicom.dataset import Dataset

from birads.decoded_image import DecodedImage
from birads.header import RESULT_MANUFACTURER, PatientStudyAttributes
from birads.prior_density import PriorDensities
from birads.result import ImageResult, Result

_TYPE_3 = ("IssuerOfPatientID", "StudyDescription")


@dataclass(frozen=True)
class SopInstance:
    sop_class: str
    series_uid: str
    sop_uid: str

    def reference(self) -> Dataset:
        item = Dataset()
        item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = self.sop_class, self.sop_uid
        return item


@dataclass(frozen=True)
class ReplacedResult:
    instance: SopInstance
    result: Result
    has_wrong_prior: bool = False


@dataclass(frozen=True)
class SourceImage:
    """An image of the result. ``instance`` is None if it lacks a UID needed to reference it."""

    result: ImageResult
    decoded: DecodedImage
    instance: SopInstance | None


@dataclass(frozen=True)
class ResultDocument:
    """The same document always gives the same object, so a retry is a plain resend.

    ``replaced`` lists the earlier objects of this kind, oldest first.
    """

    result: Result
    identity: PatientStudyAttributes
    images: Sequence[DecodedImage]
    instance: SopInstance
    made_at: datetime
    device_uid: str
    replaced: Sequence[ReplacedResult] = ()
    priors: PriorDensities = PriorDensities()  # noqa: RUF009

    @property
    def sources(self) -> list[SourceImage]:
        image_results = {image.sop_instance_uid: image for image in self.result.images}
        sources = []
        for decoded in self.images:
            if (header := decoded.header) and header.sop_instance_uid in image_results:
                sop_class = header.acquisition.sop_class_uid
                uids = sop_class, header.series_instance_uid, header.sop_instance_uid
                instance = SopInstance(*uids) if all(uids) else None
                sources.append(
                    SourceImage(image_results[header.sop_instance_uid], decoded, instance)
                )
        return sorted(sources, key=lambda source: source.result.sop_instance_uid or "")

    @property
    def replacement_note(self) -> str | None:
        if not self.replaced:
            return None
        previous = self.replaced[-1].result
        finding = f"density {previous.density.upper()}" if previous.density else "not assessed"
        note = f"Revision {self.result.revision} replaces revision {previous.revision} ({finding})."
        if not self.replaced[-1].has_wrong_prior:
            return note
        warning = "The last summary listed an earlier density that may be another patient's."
        return warning if previous.revision == self.result.revision else f"{note} {warning}"

    @property
    def ordinal(self) -> int:
        """The revision, or more if one was sent twice, so that the newest has the highest."""
        revisions = [self.result.revision, *(each.result.revision for each in self.replaced)]
        return self.result.revision + len(revisions) - len(set(revisions))

    def stamp(self, dataset: Dataset, title: str) -> Dataset:
        """Add the patient and study attributes unchecked, since PACS matches its own values."""
        dataset.SpecificCharacterSet = list(self.identity.character_set)
        for keyword, value in self.identity.attributes.items():
            if value or keyword not in _TYPE_3:
                vr = dictionary_VR(keyword)
                dataset.add(DataElement(keyword, vr, value, validation_mode=config.IGNORE))
        for prefix in ("InstanceCreation", "Content", "Series"):
            setattr(dataset, f"{prefix}Date", f"{self.made_at:%Y%m%d}")
            setattr(dataset, f"{prefix}Time", f"{self.made_at:%H%M%S}")
        revised = f", REVISED ({self.result.revision})" if self.replaced else ""
        dataset.SeriesDescription = f"Densa {title}{revised}"
        dataset.Manufacturer = dataset.ManufacturerModelName = RESULT_MANUFACTURER
        dataset.SoftwareVersions = version("densa")
        return dataset
