"""From a DICOM data set to the header that Densa keeps."""

import re

from pydicom.dataset import Dataset

from birads.header import Acquisition, Header, Patient, Side
from dicom_bridge import codes
from dicom_bridge.attributes import items, number, term, text, texts

_SIDES: dict[str, Side] = {"L": "L", "R": "R"}
_SYNTHETIC_TYPES = {"GENERATED_2D", "TOMO_2D"}
_SYNTHETIC_SERIES = re.compile(r"\b([CSV]-?VIEW|V-?PREVIEW|INSIGHT ?2D|INTELLIGENT ?2D)\b")
_PADDLES = {"SPOT": "SPOT", "SPT": "SPOT", "MAG": "MAGNIFICATION"}


def read_header(dataset: Dataset) -> Header | None:
    """Return None for an object that lacks the UIDs by which it would be known."""
    instance, study = text(dataset, "SOPInstanceUID"), text(dataset, "StudyInstanceUID")
    if not instance or not study:
        return None
    return Header(
        sop_instance_uid=instance,
        series_instance_uid=text(dataset, "SeriesInstanceUID"),
        study_instance_uid=study,
        accession_number=text(dataset, "AccessionNumber") or None,
        study_date=text(dataset, "StudyDate") or None,
        manufacturer=text(dataset, "Manufacturer"),
        device=text(dataset, "ManufacturerModelName"),
        software_version=text(dataset, "SoftwareVersions"),
        patient=Patient(issuer=text(dataset, "IssuerOfPatientID"), id=text(dataset, "PatientID")),
        acquisition=_acquisition(dataset),
    )


def _acquisition(dataset: Dataset) -> Acquisition:
    image_type = tuple(value.upper() for value in texts(dataset, "ImageType"))
    return Acquisition(
        sop_class_uid=text(dataset, "SOPClassUID"),
        modality=term(dataset, "Modality"),
        intent=term(dataset, "PresentationIntentType"),
        image_type=image_type,
        frames=int(number(dataset, "NumberOfFrames", 1)),
        rows=int(number(dataset, "Rows", 0)),
        columns=int(number(dataset, "Columns", 0)),
        laterality=_laterality(dataset),
        view=_view(dataset),
        view_modifiers=_view_modifiers(dataset),
        sex=term(dataset, "PatientSex"),
        implant=term(dataset, "BreastImplantPresent") == "YES",
        partial_view=term(dataset, "PartialView") == "YES",
        quality_control=term(dataset, "QualityControlImage") in ("YES", "BOTH"),
        synthetic_2d=bool(
            _SYNTHETIC_TYPES.intersection(image_type)
            or _SYNTHETIC_SERIES.search(term(dataset, "SeriesDescription"))
        ),
        lossy=term(dataset, "LossyImageCompression") == "01",
    )


def _laterality(dataset: Dataset) -> Side | None:
    """The side, if all three places that can state it agree. Pixels never decide it."""
    stated = {term(dataset, "ImageLaterality"), term(dataset, "Laterality")}
    for group in items(dataset, "SharedFunctionalGroupsSequence"):
        stated |= {term(item, "FrameLaterality") for item in items(group, "FrameAnatomySequence")}
    stated.discard("")
    return _SIDES.get(stated.pop()) if len(stated) == 1 else None


def _view(dataset: Dataset) -> str | None:
    for item in items(dataset, "ViewCodeSequence"):
        if name := codes.concept(item):
            return name
    return term(dataset, "ViewPosition")[:16] or None


def _view_modifiers(dataset: Dataset) -> tuple[str, ...]:
    found = {
        codes.concept(modifier) or codes.UNKNOWN
        for view in items(dataset, "ViewCodeSequence")
        for modifier in items(view, "ViewModifierCodeSequence")
        if text(modifier, "CodeValue")
    }
    paddle = term(dataset, "PaddleDescription")
    found |= {name for word, name in _PADDLES.items() if word in paddle}
    return tuple(sorted(found))
