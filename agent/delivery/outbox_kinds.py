"""The kinds of object in the outbox, and which of them a site sends."""

from enum import StrEnum

from pydicom import uid

from agent.home.job_kinds import JobKind
from agent.home.settings.pacs import ResultSettings

_REPORT_CLASSES = {
    "comprehensive-3d": uid.Comprehensive3DSRStorage,
    "comprehensive": uid.ComprehensiveSRStorage,
    "mammography-cad": uid.MammographyCADSRStorage,
}


class OutboxKind(StrEnum):
    """The values are stored, and never change."""

    STRUCTURED_REPORT = "report"
    SECONDARY_CAPTURE = "summary"
    HL7_MESSAGE = "hl7"


def delivery_job_kind(kind: str) -> JobKind:
    """PACS and the RIS have separate queues, so that neither waits for the other."""
    return JobKind.DELIVER_TO_RIS if kind == OutboxKind.HL7_MESSAGE else JobKind.DELIVER_TO_PACS


def enabled_sop_classes(settings: ResultSettings) -> dict[str, str]:
    """The SOP class, or HL7 message type, of each kind of object that the site sends."""
    classes: dict[str, str] = {}
    if settings.pacs and settings.report in _REPORT_CLASSES:
        classes[OutboxKind.STRUCTURED_REPORT] = _REPORT_CLASSES[settings.report]
    if settings.pacs and settings.summary:
        classes[OutboxKind.SECONDARY_CAPTURE] = uid.SecondaryCaptureImageStorage
    if settings.ris:
        classes[OutboxKind.HL7_MESSAGE] = "ORU^R01"
    return classes
