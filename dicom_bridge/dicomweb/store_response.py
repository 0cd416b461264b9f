"""The answer to a STOW-RS request: its status (PS3.18 10.5.3) and its body (PS3.18 Annex I)."""

from collections.abc import Sequence
from contextlib import suppress
from http import HTTPStatus
from xml.etree import ElementTree

from pydicom import config
from pydicom.dataelem import DataElement
from pydicom.dataset import Dataset

from dicom_bridge.dicomweb.multipart import parse_media_type
from dicom_bridge.dicomweb.receiver import InstanceOutcome

DICOM_JSON = "application/dicom+json"
DICOM_XML = "application/dicom+xml"

_MEDIA_TYPES = (DICOM_JSON, "application/json", DICOM_XML, "application/xml")
_XML_NAMESPACE = "http://dicom.nema.org/PS3.19/models/NativeDICOM"


def choose_media_type(accept: str) -> str | None:
    """The type that an Accept header rates highest, JSON among equals, or None if it bars all."""
    ratings: dict[str, float] = {}
    for media_range in (accept.strip() or "*/*").split(","):
        name, parameters = parse_media_type(media_range)
        with suppress(ValueError):
            ratings[name] = float(parameters.get("q") or 1)

    def rating(media_type: str) -> float:
        ranges = (media_type, "application/*", "*/*")
        return next((ratings[each] for each in ranges if each in ratings), 0)

    return max((each for each in _MEDIA_TYPES if rating(each) > 0), key=rating, default=None)


def response_status(outcomes: Sequence[InstanceOutcome]) -> HTTPStatus:
    refusals = [each.refusal for each in outcomes if each.refusal]
    if not refusals:
        return HTTPStatus.OK
    if len(refusals) < len(outcomes):
        return HTTPStatus.ACCEPTED
    if all(each.is_transient for each in refusals):
        return HTTPStatus.SERVICE_UNAVAILABLE
    return HTTPStatus.CONFLICT


def encode_response(outcomes: Sequence[InstanceOutcome], media_type: str) -> bytes:
    """It repeats only what the request has said. Densa keeps no original, so it names no URL."""
    response = Dataset()
    response.RetrieveURL = None
    for outcome in outcomes:
        item, sequence = Dataset(), "OtherFailuresSequence"
        if outcome.sop_uid:
            sequence = "FailedSOPSequence" if outcome.refusal else "ReferencedSOPSequence"
            for keyword, uid in (
                ("ReferencedSOPClassUID", outcome.sop_class),
                ("ReferencedSOPInstanceUID", outcome.sop_uid),
            ):
                item.add(DataElement(keyword, "UI", uid, validation_mode=config.IGNORE))
        if outcome.refusal:
            item.FailureReason = outcome.refusal.reason.value
        else:
            item.RetrieveURL = None
        response.setdefault(sequence, []).value.append(item)
    if media_type.endswith("json"):
        return response.to_json().encode()
    root = ElementTree.Element("NativeDicomModel", xmlns=_XML_NAMESPACE)
    _add_attributes(root, response)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))


def _add_attributes(parent: ElementTree.Element, dataset: Dataset) -> None:
    """The Native DICOM Model of PS3.19, for sequences and single values."""
    for element in dataset:
        names = {"tag": f"{element.tag:08X}", "vr": element.VR, "keyword": element.keyword}
        attribute = ElementTree.SubElement(parent, "DicomAttribute", names)
        if element.VR == "SQ":
            for number, item in enumerate(element.value, 1):
                _add_attributes(ElementTree.SubElement(attribute, "Item", number=f"{number}"), item)
        elif not element.is_empty:
            ElementTree.SubElement(attribute, "Value", number="1").text = str(element.value)
