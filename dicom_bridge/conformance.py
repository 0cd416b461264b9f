"""The conformance statement's tables. `make docs` writes them into docs/conformance.md."""

import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from pydicom import uid
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from birads.screening import DEFAULT_ELIGIBILITY, EligibilitySettings
from dicom_bridge import views
from dicom_bridge.decoding.pool import TIME_LIMIT_SECONDS
from dicom_bridge.decoding.transfer_syntaxes import LOSSLESS_SYNTAXES, TRANSFER_SYNTAXES
from dicom_bridge.decoding.worker import MAX_MEMORY
from dicom_bridge.dicomweb import archive_session, http_session, receiver
from dicom_bridge.dicomweb.archive import PAGE_SIZE
from dicom_bridge.network import association, negotiation, pdu_reader, storage_scp
from dicom_bridge.network.storage_scu import RESULT_SYNTAXES
from dicom_bridge.query_retrieve import archive, client
from dicom_bridge.read import MAX_PIXELS
from dicom_bridge.results import report_content, structured_report
from dicom_bridge.screening import eligible_sop_classes

_PLACEHOLDER = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def fill_tables(page: str) -> str:
    """Write each table between its <!-- name --> and <!-- end --> markers."""
    tables = _tables()
    return _PLACEHOLDER.sub(lambda match: f"{match[1]}{tables[match[2]]}\n{match[3]}", page)


def _tables() -> dict[str, str]:
    concepts: dict[str, list[str]] = {}
    for value, name in views.VIEW_CONCEPT_NAMES.items():
        concepts.setdefault(name, []).append(value)
    return {
        "services": _table(("SOP class", "UID", "Role", "Transfer syntaxes"), _services()),
        "scored": _table(("SOP class", "UID", "Assessed"), _assessed_classes()),
        "syntaxes": _table(
            ("Transfer syntax", "UID", "Lossless"),
            (
                (each.name, each, "yes" if each in LOSSLESS_SYNTAXES else "not always")
                for each in TRANSFER_SYNTAXES
            ),
        ),
        "limits": _table(("Parameter", "Value"), _limits()),
        "dicomweb": _table(("Parameter", "Value"), _dicomweb_limits()),
        "views": _table(
            ("Name", "SCT", "SRT, SNM3"), ((name, *codes) for name, codes in concepts.items())
        ),
        "categories": _table(
            ("Density", "SCT", "Meaning"),
            ((name, code.value, code.meaning) for name, code in report_content.CATEGORIES.items()),
        ),
        "storage": _table(
            ("SOP class", "UID", "In C-GET"),
            (
                (each.name, each, "yes" if each in _c_get_classes() else "")
                for each in sorted(filter(None, storage_scp.STORAGE_CLASSES))
            ),
        ),
    }


def _services() -> Iterable[Sequence[object]]:
    def names(syntaxes: Iterable[uid.UID]) -> str:
        return ", ".join(each.name for each in syntaxes)

    yield Verification.name, Verification, "SCP", "uncompressed"
    yield "[Storage classes](#storage-classes)", "", "SCP", "[all below](#transfer-syntaxes)"
    for each in (*structured_report.SR_CLASSES, uid.SecondaryCaptureImageStorage):
        yield uid.UID(each).name, each, "SCU", names(RESULT_SYNTAXES)
    for each in (client.STUDY_ROOT_FIND, *client.STUDY_ROOT_RETRIEVE.values()):
        yield each.name, each, "SCU", names(client.QUERY_SYNTAXES)


def _assessed_classes() -> Iterable[Sequence[object]]:
    standard = eligible_sop_classes(DEFAULT_ELIGIBILITY)
    yield from ((each.name, each, "always") for each in standard)
    for setting, value in DEFAULT_ELIGIBILITY:
        if value is False:
            enabled = EligibilitySettings.model_validate({setting: True})
            for each in set(eligible_sop_classes(enabled)) - set(standard):
                yield each.name, each, f"with `screening.{setting}`"


def _c_get_classes() -> set[uid.UID]:
    return {*eligible_sop_classes(DEFAULT_ELIGIBILITY), *client.OTHER_STORAGE_CLASSES}


def _limits() -> Iterable[Sequence[object]]:
    yield "Implementation class UID", association.IMPLEMENTATION_UID
    yield "Implementation version name", association.IMPLEMENTATION_NAME
    yield "Largest PDU announced", f"{pdu_reader.MAX_PDU >> 20} MiB"
    yield "Largest PDU, command or query answer taken", f"{pdu_reader.MAX_MESSAGE >> 20} MiB"
    yield "Time to connect, or to associate", f"{association.HANDSHAKE_SECONDS} s"
    yield "Silence before an association is aborted", f"{pdu_reader.IDLE_TIMEOUT_SECONDS} s"
    yield "The same during C-MOVE, C-GET and WADO-RS", f"{archive.RETRIEVE_SECONDS} s"
    yield "Connections that may wait to associate", storage_scp.MAX_PENDING_CONNECTIONS
    yield "Longest UID taken in a command", f"{negotiation.MAX_UID_LENGTH} characters"
    yield "Answers read of one C-FIND or QIDO-RS search", f"{archive.MAX_FIND_MATCHES:,}"
    yield "Pixels in an image that is decoded", f"{MAX_PIXELS:,}"
    yield "Time and memory to decode it", f"{TIME_LIMIT_SECONDS:.0f} s, {MAX_MEMORY >> 30} GiB"


def _dicomweb_limits() -> Iterable[Sequence[object]]:
    yield "Instances in a STOW-RS request or a WADO-RS response", f"{receiver.MAX_INSTANCES:,}"
    yield "Their size together", f"{receiver.MAX_BODY_BYTES >> 30} GiB"
    yield "Any other response from an archive", f"{http_session.MAX_ANSWER_BYTES >> 20} MiB"
    yield "Matches asked for in a page of QIDO-RS", PAGE_SIZE
    yield "Longest pause after a Retry-After", f"{archive_session.MAX_RETRY_AFTER_SECONDS:,} s"


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


if __name__ == "__main__":
    statement = Path(sys.argv[1])
    statement.write_text(fill_tables(statement.read_text()))
