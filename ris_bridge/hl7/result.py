"""A result as an ORU^R01, from which a reporting system can prefill its report."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from birads.cautions import cautions_of
from birads.dates import parse_date
from birads.header import PatientStudyAttributes
from birads.reasons import Reason
from birads.result import Result, count_views, kinds_used
from ris_bridge.categories import SNOMED
from ris_bridge.hl7.fields import DENSITY_CODE, SNOMED_DENSITY_CODE, parse_field_name
from ris_bridge.hl7.segment_writer import (
    APPLICATION,
    VERSION,
    FieldValue,
    build_segment,
    hl7_timestamp,
)

_DENSITY = (DENSITY_CODE, "Breast density", "LN", SNOMED_DENSITY_CODE, "Breast composition", "SCT")
_METHOD = (APPLICATION, "Densa estimate", "L")


@dataclass(frozen=True)
class OruEnvelope:
    """``control_id`` and ``made_at`` stay the same when a message is sent again."""

    site: str
    application: str
    facility: str
    accession_field: str
    status: Literal["P", "F", "C"]
    control_id: str
    made_at: datetime


def build_oru(result: Result, identity: PatientStudyAttributes, envelope: OruEnvelope) -> bytes:
    attributes, made_at = identity.attributes, hl7_timestamp(envelope.made_at)
    accession = result.accession_number or ""
    header: dict[int, FieldValue] = {
        3: APPLICATION,
        4: envelope.site,
        5: envelope.application,
        6: envelope.facility,
        7: made_at,
        9: ("ORU", "R01", "ORU_R01"),
        10: envelope.control_id,
        11: "P",
        12: VERSION,
        18: "UNICODE UTF-8",
    }
    order: dict[str, dict[int, FieldValue]] = {
        "PID": {
            1: "1",
            3: (attributes["PatientID"], "", "", attributes["IssuerOfPatientID"]),
            5: _name(attributes["PatientName"]),
            7: _time(attributes["PatientBirthDate"]),
            8: attributes["PatientSex"],
        },
        "ORC": {1: "RE", 3: accession},
        "OBR": {
            1: "1",
            3: accession,
            4: _DENSITY,
            7: _time(attributes["StudyDate"], attributes["StudyTime"]),
            22: made_at,
            25: envelope.status,
        },
    }
    name, number, component = parse_field_name(envelope.accession_field)
    order.setdefault(name, {})[number] = (*[""] * (component - 1), accession)
    segments = [build_segment(name, fields) for name, fields in order.items()]
    observations = [
        build_segment("OBX", {1: str(number), 11: envelope.status, 17: _METHOD} | fields)
        for number, fields in enumerate(_observations(result), 1)
    ]
    return "".join(
        [build_segment("MSH", header), *segments[:3], *observations, *segments[3:]]
    ).encode()


def _name(name: str) -> FieldValue:
    """Convert a DICOM name, using the first of its alphabetic, ideographic and phonetic forms."""
    group = next((each for each in name.split("=") if each.strip("^ ")), "")
    family, first, middle, prefix, suffix, *_ = group.split("^") + [""] * 4
    return family, first, middle, suffix, prefix  # HL7 has the prefix last


def _time(day: str, time: str = "") -> str:
    """Convert a DICOM date and time. A receiver would refuse older devices' dots and colons."""
    parsed, digits = parse_date(day), re.match(r"([0-9]{2}){0,3}", time.replace(":", ""))
    return parsed.isoformat().replace("-", "") + digits[0] if parsed and digits else ""


def _observations(result: Result) -> list[dict[int, FieldValue]]:
    if result.density:
        category = result.density
        value = (
            SNOMED[category],
            result.description or category.description,
            "SCT",
            category.value,
            "",
            "L",
        )
        density: dict[int, FieldValue] = {2: "CWE", 3: _DENSITY, 5: value}
    else:
        # HL7 table 0085: W posts the original as wrong, as one sent for the wrong patient is.
        density = {2: "CWE", 3: _DENSITY, 11: "W" if result.reason is Reason.REASSIGNED else "X"}
    sentence = result.description or f"Density not assessed. {result.detail}"
    return [
        density,
        _local("DENSA-TEXT", "Sentence for the report", sentence, "TX"),
        *(
            _local(f"DENSA-{side.upper()}", f"Density of the {side} breast", breast.density.value)
            for side, breast in result.breasts.items()
        ),
        _local("DENSA-BORDERLINE", "Borderline", "Y" if result.borderline else "N"),
        _local("DENSA-STUDY", "Study Instance UID", result.study_instance_uid or ""),
        _local("DENSA-REVISION", "Revision", str(result.revision), "NM"),
        _local("DENSA-MODEL", "Model", result.model.id if result.model else ""),
        _local("DENSA-NOTICE", "Notice", result.notice, "TX"),
        *_evidence(result),
    ]


def _evidence(result: Result) -> Iterator[dict[int, FieldValue]]:
    """These come last and are not coded, so the earlier segments keep their places."""
    if result.score is not None:
        yield _local("DENSA-SCORE", "Density score, 0 (a) to 3 (d)", f"{result.score:.2f}", "NM")
    for side, breast in result.breasts.items():
        if breast.score is not None:
            name = f"Density score of the {side} breast"
            yield _local(f"DENSA-SCORE-{side.upper()}", name, f"{breast.score:.2f}", "NM")
    if result.density:
        yield _local("DENSA-VIEWS", "Views used", str(count_views(result.images)), "NM")
    if kinds := kinds_used(result.images):
        yield _local("DENSA-KIND", "Kind of image", ", ".join(kinds))
    if cautions := cautions_of(result):
        yield _local(
            "DENSA-CAUTION", "Cautions", " ".join(each.sentence for each in cautions), "TX"
        )
        yield _local("DENSA-CAUTION-CODES", "Codes of the cautions", ", ".join(cautions))


def _local(code: str, name: str, value: str, kind: str = "ST") -> dict[int, FieldValue]:
    return {2: kind, 3: (code, name, "L"), 5: value}
