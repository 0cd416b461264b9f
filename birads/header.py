"""What Densa keeps of an image's header."""

from enum import StrEnum
from typing import Literal, NamedTuple, Self

from birads.frozen_model import FrozenModel

Laterality = Literal["L", "R"]

PHANTOM_MANUFACTURER = "Densa phantom"
"""Marks the demo's synthetic images, and through them any model that trains on one."""

UNKNOWN_DEVICE = "unknown"

RESULT_MANUFACTURER = "Densa"
"""Marks the objects that Densa sends to PACS, so that it knows them when they come back."""


class ImageKind(StrEnum):
    """How an image was made. Each code but `2d` is also the screening setting that admits it."""

    TRUE_2D = "2d"
    SYNTHETIC_2D = "synthetic_2d"
    COMPUTED_RADIOGRAPHY = "computed_radiography"
    FILM = "film"

    @property
    def display_name(self) -> str:
        """The name as it stands within a sentence."""
        return self.replace("_", " ").replace("2d", "2D")


class ImageSource(NamedTuple):
    """A device and a kind of image from it. Each is validated, adapted and monitored apart."""

    device: str
    kind: ImageKind = ImageKind.TRUE_2D

    @property
    def name(self) -> str:
        """The device's name, followed by any kind other than 2D."""
        is_plain = self.kind is ImageKind.TRUE_2D
        return self.device if is_plain else f"{self.device}, {self.kind.display_name}"


class PatientStudyAttributes(FrozenModel):
    """What a result must repeat for PACS to file it: DICOM attributes by their keywords."""

    character_set: tuple[str, ...]
    attributes: dict[str, str]


class PatientId(FrozenModel):
    """A patient ID with its issuer. The store keeps only a keyed pseudonym of this."""

    issuer: str = ""
    id: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse ID, or ID^^^ISSUER."""
        number, _, issuer = text.partition("^^^")
        return cls(id=number.strip(), issuer=issuer.strip())


class Acquisition(FrozenModel):
    """The attributes that decide eligibility, upper-cased. Nothing here identifies a patient."""

    sop_class_uid: str = ""
    modality: str = ""
    intent: str = ""
    image_type: tuple[str, ...] = ()
    frames: int = 1
    rows: int = 0
    columns: int = 0
    laterality: Laterality | None = None
    view: str | None = None
    view_modifiers: tuple[str, ...] = ()
    sex: str = ""
    implant: bool = False
    partial_view: bool = False
    quality_control: bool = False
    synthetic_2d: bool = False
    lossy: bool = False
    signed: bool = False
    detector: Literal["digital", "plate", "film"] = "digital"
    of_breast: bool = False
    specimen: bool = False
    private_tomosynthesis: bool = False

    @property
    def kind(self) -> ImageKind:
        if self.synthetic_2d:
            return ImageKind.SYNTHETIC_2D
        if self.detector == "plate":
            return ImageKind.COMPUTED_RADIOGRAPHY
        return ImageKind.FILM if self.detector == "film" else ImageKind.TRUE_2D


class ImageHeader(FrozenModel):
    """The identity and origin of one image."""

    sop_instance_uid: str
    series_instance_uid: str = ""
    study_instance_uid: str
    accession_number: str | None = None
    study_date: str | None = None
    manufacturer: str = ""
    device: str = ""
    software_version: str = ""
    patient: PatientId = PatientId()
    acquisition: Acquisition = Acquisition()

    @property
    def device_name(self) -> str:
        """The make and model, as validation and the monitor name them."""
        return f"{self.manufacturer} {self.device}".strip(" ") or UNKNOWN_DEVICE

    @property
    def source(self) -> ImageSource:
        return ImageSource(self.device_name, self.acquisition.kind)
