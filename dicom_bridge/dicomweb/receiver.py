"""Pass the instances of a STOW-RS request or a WADO-RS response to the intake, one by one."""

import re
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Self

from birads.errors import LimitError
from dicom_bridge.intake import FailureReason, IncomingFile, Intake, ObjectKeys, Refusal
from dicom_bridge.network.negotiation import MAX_UID_LENGTH
from dicom_bridge.partial_read import transfer_syntax_of
from store.site.spool import Arrival

MAX_INSTANCES = 10_000
MAX_BODY_BYTES = 64 << 30

_UID = re.compile(rf"[!-\[\]-~]{{1,{MAX_UID_LENGTH}}}")
_NOT_DICOM = Refusal(
    FailureReason.CANNOT_UNDERSTAND,
    "A part is not a DICOM file with a SOP Class UID and a SOP Instance UID.",
)
_OTHER_STUDY = Refusal(
    FailureReason.OTHER_STUDY, "An object does not belong to the study that the URL names."
)
_UNKNOWN_STUDY = Refusal(
    FailureReason.OTHER_STUDY,
    "An object has no Study Instance UID in its first MiB. Have it sent to /dicomweb/studies.",
)
_UNSUPPORTED_SYNTAX = Refusal(
    FailureReason.UNSUPPORTED_SYNTAX,
    "An object has a transfer syntax that Densa does not decode. Have it sent uncompressed.",
)


@dataclass(frozen=True)
class InstanceOutcome:
    """Without a ``refusal``, the instance is on disk. Its UIDs are None if they cannot be read."""

    sop_class: str | None = None
    sop_uid: str | None = None
    refusal: Refusal | None = None


def check_body_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise LimitError(
            f"The body is larger than {MAX_BODY_BYTES >> 30} GB.", "Send fewer instances at a time."
        )


class InstanceReceiver:
    """A `PartWriter` for one body. With ``study_uid``, it refuses the instances of other studies.

    Inside the context, the body's studies count as still arriving. Leaving it deletes an instance
    that was cut off.
    """

    def __init__(self, intake: Intake, arrival: Arrival, study_uid: str | None) -> None:
        self.outcomes: list[InstanceOutcome] = []
        self._intake = intake
        self._arrival = arrival
        self._study_uid = study_uid
        self._incoming: IncomingFile | None = None
        self._size = 0
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        self._studies = self._cleanup.enter_context(self._intake.transfer())
        return self

    def __exit__(self, *_: object) -> None:
        if self._incoming:
            self._intake.discard(self._incoming)
        self._cleanup.close()

    def begin_part(self, header_values: bytes = b"") -> None:
        """The content decides whether a part is DICOM, since senders label parts in many ways."""
        if len(self.outcomes) >= MAX_INSTANCES:
            raise LimitError(
                f"The body has more than {MAX_INSTANCES:,} parts.",
                "Send fewer instances at a time.",
            )
        self._incoming = self._intake.open()

    def write(self, data: bytes | memoryview) -> None:
        assert self._incoming is not None
        self._size += len(data)
        check_body_size(self._size)
        self._incoming.write(data)

    def end_part(self) -> None:
        incoming, self._incoming = self._incoming, None
        assert incoming is not None
        keys = incoming.keys()
        is_whole = not (incoming.refusal or incoming.error)
        if is_whole and (refusal := self._objection(keys)):
            self._intake.discard(incoming)
        else:
            if keys.study_uid:
                self._studies.add(keys.study_uid)
            refusal = self._intake.accept(incoming, replace(self._arrival, sop_uid=keys.sop_uid))
        uids = (keys.sop_class, keys.sop_uid) if _has_uids(keys) else (None, None)
        self.outcomes.append(InstanceOutcome(*uids, refusal))

    def _objection(self, keys: ObjectKeys) -> Refusal | None:
        """What a C-STORE's negotiation and command would have ruled out, or the URL does."""
        if not _has_uids(keys):
            return _NOT_DICOM
        if self._study_uid not in (None, keys.study_uid):
            return _OTHER_STUDY if keys.study_uid else _UNKNOWN_STUDY
        try:
            is_supported = transfer_syntax_of(keys.head) in self._intake.limits.syntaxes
        except Exception:  # pydicom raises many types on damaged input
            return _NOT_DICOM
        return None if is_supported else _UNSUPPORTED_SYNTAX


def _has_uids(keys: ObjectKeys) -> bool:
    return all(_UID.fullmatch(each or "") for each in (keys.sop_class, keys.sop_uid))
