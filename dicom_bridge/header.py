"""Extract from a DICOM data set the header attributes that Densa stores."""

import re
from typing import Literal

from pydicom import uid
from pydicom.dataset import Dataset

from birads.header import Acquisition, ImageHeader, Laterality, PatientId
from birads.slices import SYNTHETIC_IMAGE_TYPES, TOMOSYNTHESIS_IMAGE_TYPES
from dicom_bridge import views
from dicom_bridge.attributes import get_code_string, get_items, get_number, get_text, get_texts
from dicom_bridge.functional_groups import first_frame_items
from dicom_bridge.views import DescribedView, described_view

_SIDES: dict[str, Laterality] = {"L": "L", "R": "R"}
_SYNTHETIC_SERIES = re.compile(
    r"(?<![A-Z0-9])([CSV]-?VIEW|V-?PREVIEW|(INSIGHT|INTELLIGENT)[ _]?2D)(?![A-Z0-9])"
)
_PADDLES = {"SPOT": "SPOT", "SPT": "SPOT", "MAG": "MAGNIFICATION"}
_DISPLACED_VIEW = re.compile(r"(CC|MLO)[ _]?ID")
_DESCRIPTIONS = ("SeriesDescription", "ProtocolName", "StudyDescription", "BodyPartExamined")
_SPECIMEN = re.compile(r"SP[EÉ]CIMEN|PR(Ä|AE)PARAT|PREPARAAT|PI[EÈ]CE OP|PIEZA QUIR")
_HOLOGIC_TOMOSYNTHESIS_GROUP = 0x7E01


def read_header(dataset: Dataset, next_group: int = 0) -> ImageHeader | None:
    """Return None for an object that lacks its SOP Instance UID or Study Instance UID.

    ``next_group`` is the group of the first attribute that was not read.
    """
    instance_uid = get_text(dataset, "SOPInstanceUID")
    study_uid = get_text(dataset, "StudyInstanceUID")
    if not instance_uid or not study_uid:
        return None
    return ImageHeader(
        sop_instance_uid=instance_uid,
        series_instance_uid=get_text(dataset, "SeriesInstanceUID"),
        study_instance_uid=study_uid,
        accession_number=get_text(dataset, "AccessionNumber") or None,
        study_date=get_text(dataset, "StudyDate") or None,
        manufacturer=get_text(dataset, "Manufacturer"),
        device=get_text(dataset, "ManufacturerModelName"),
        software_version=get_text(dataset, "SoftwareVersions"),
        patient=PatientId(
            issuer=get_text(dataset, "IssuerOfPatientID"), id=get_text(dataset, "PatientID")
        ),
        acquisition=_acquisition(dataset, next_group),
    )


def _acquisition(dataset: Dataset, next_group: int) -> Acquisition:
    image_type = _image_type(dataset)
    sop_class, view = get_text(dataset, "SOPClassUID"), _view(dataset)
    fallback = DescribedView() if view else described_view(dataset)
    view = view or fallback.view
    descriptions = " ".join(get_code_string(dataset, keyword) for keyword in _DESCRIPTIONS)
    return Acquisition(
        sop_class_uid=sop_class,
        modality=get_code_string(dataset, "Modality"),
        intent=get_code_string(dataset, "PresentationIntentType"),
        image_type=image_type,
        frames=int(get_number(dataset, "NumberOfFrames", 1)),
        rows=int(get_number(dataset, "Rows", 0)),
        columns=int(get_number(dataset, "Columns", 0)),
        laterality=_laterality(dataset, fallback),
        view=view,
        view_modifiers=_view_modifiers(dataset, fallback),
        sex=get_code_string(dataset, "PatientSex"),
        implant=get_code_string(dataset, "BreastImplantPresent") == "YES",
        partial_view=get_code_string(dataset, "PartialView") == "YES",
        quality_control=get_code_string(dataset, "QualityControlImage") in ("YES", "BOTH"),
        synthetic_2d=_is_synthetic(dataset, image_type),
        lossy=get_code_string(dataset, "LossyImageCompression") == "01",
        signed=get_number(dataset, "PixelRepresentation", 0) == 1,
        detector=_detector(dataset, sop_class),
        of_breast=get_code_string(dataset, "Modality") == "MG"
        or get_code_string(dataset, "BodyPartExamined") == "BREAST"
        or view in ("CC", "MLO"),
        specimen=bool(_SPECIMEN.search(descriptions)),
        private_tomosynthesis=sop_class == uid.SecondaryCaptureImageStorage
        and next_group == _HOLOGIC_TOMOSYNTHESIS_GROUP,
    )


def _image_type(dataset: Dataset) -> tuple[str, ...]:
    """Return Image Type, followed by the values that only Frame Type has."""
    values = [value.upper() for value in get_texts(dataset, "ImageType")]
    for item in first_frame_items(dataset, "XRay3DFrameTypeSequence")[:1]:
        values += [
            each for each in map(str.upper, get_texts(item, "FrameType")) if each not in values
        ]
    return tuple(values)


def _is_synthetic(dataset: Dataset, image_type: tuple[str, ...]) -> bool:
    if SYNTHETIC_IMAGE_TYPES.intersection(image_type):
        return True
    is_tomosynthesis = any(value.startswith(TOMOSYNTHESIS_IMAGE_TYPES) for value in image_type)
    if is_tomosynthesis and any(image_type[3:]):  # value 4 says that it is something else
        return False
    # This Fujifilm console marks its synthetic views only by calling them derived.
    is_fujifilm = (
        get_code_string(dataset, "ManufacturerModelName") == "FDR-3000AWS"
        and image_type[:2] == ("DERIVED", "PRIMARY")
        and "POST_PROCESSED" not in image_type
        and not is_tomosynthesis
    )
    return is_fujifilm or bool(
        _SYNTHETIC_SERIES.search(get_code_string(dataset, "SeriesDescription"))
    )


def _detector(dataset: Dataset, sop_class: str) -> Literal["digital", "plate", "film"]:
    detector = get_code_string(dataset, "DetectorType")
    if detector == "FILM" or get_code_string(dataset, "ConversionType") == "DF":
        return "film"
    is_plate = detector == "STORAGE" or sop_class == uid.ComputedRadiographyImageStorage
    return "plate" if is_plate else "digital"


def _laterality(dataset: Dataset, fallback: DescribedView) -> Laterality | None:
    """Return the laterality if all attributes that state it agree. Pixels are never used."""
    stated = {
        get_code_string(dataset, "ImageLaterality"),
        get_code_string(dataset, "Laterality"),
        *fallback.sides,
    }
    for item in first_frame_items(dataset, "FrameAnatomySequence"):
        stated.add(get_code_string(item, "FrameLaterality"))
    stated.discard("")
    return _SIDES.get(stated.pop()) if len(stated) == 1 else None


def _view(dataset: Dataset) -> str | None:
    for item in get_items(dataset, "ViewCodeSequence"):
        if name := views.view_concept_name(item):
            return name
    position = get_code_string(dataset, "ViewPosition")[:16]
    displaced = _DISPLACED_VIEW.fullmatch(position)
    return displaced[1] if displaced else position or None


def _view_modifiers(dataset: Dataset, fallback: DescribedView) -> tuple[str, ...]:
    found = {
        views.view_concept_name(modifier) or views.UNKNOWN
        for view in get_items(dataset, "ViewCodeSequence")
        for modifier in get_items(view, "ViewModifierCodeSequence")
        if get_text(modifier, "CodeValue")
    }
    acquisitions = dataset, *get_items(dataset, "XRay3DAcquisitionSequence")
    paddle = " ".join(get_code_string(each, "PaddleDescription") for each in acquisitions)
    found |= {name for word, name in _PADDLES.items() if word in paddle}
    if _DISPLACED_VIEW.fullmatch(get_code_string(dataset, "ViewPosition")):
        found.add("IMPLANT_DISPLACED")
    return tuple(sorted(found | fallback.modifiers))
