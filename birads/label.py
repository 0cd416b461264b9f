"""Density labels from radiologists, and which of a study's labels is current."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import StrEnum
from functools import reduce
from typing import Any, Literal

from birads.density import Density

Edition = Literal[4, 5]
"""The BI-RADS edition. The 4th grades by the share of glandular tissue, and the 5th by masking."""
Language = Literal["en", "de", "fr", "es"]

_CLOCK_TOLERANCE = timedelta(days=1)  # a time without a zone may be 14 hours ahead
_EARLIEST_REPORT = "1990"


class LabelSource(StrEnum):
    READER = "reader"
    HL7 = "hl7"
    EXPORT = "export"


class ReportStatus(StrEnum):
    PRELIMINARY = "preliminary"
    FINAL = "final"
    CORRECTED = "corrected"
    CANCELLED = "cancelled"


@dataclass(frozen=True, slots=True)
class Label:
    """One statement about a study. Without a ``density``, it withdraws those before it.

    ``loose``: a spreadsheet may have changed the accession number's zeros or letter case.
    ``patient`` is a pseudonym. ``changed_at`` is when the report got its status, and ``sent_at``
    when its message was made, both by the sender's clock. ``evidence`` is the text of a keyed
    `PatientEvidence`. ``author`` is who recorded a reader's label, as the audit log names her.
    A reader's withdrawal is only of the labels whose author is ``withdrawn_author``.
    """

    density: Density | None
    source: LabelSource
    accession: str | None = None
    study_uid: str | None = None
    loose: bool = False
    edition: Edition | None = None
    race: str | None = None
    status: ReportStatus | None = None
    patient: str | None = None
    changed_at: str | None = None
    sent_at: str | None = None
    evidence: str | None = None
    author: str | None = None
    withdrawn_author: str | None = None

    @classmethod
    def stored(cls, density: str | None, source: str, *others: Any) -> "Label":
        """Build a label from a database row, whose columns are in the order of the fields."""
        accession, study_uid, loose, edition, race, status, *report = others
        return cls(
            Density(density) if density else None,
            LabelSource(source),
            accession,
            study_uid,
            bool(loose),
            edition,
            race,
            ReportStatus(status) if status else None,
            *report,
        )

    def with_credible_times(self, received_at: str) -> "Label":
        """Drop any time that is after the label's arrival or before 1990.

        A mistyped year would otherwise put a report ahead of all its corrections.
        """
        if not (self.changed_at or self.sent_at):
            return self
        latest = (datetime.fromisoformat(received_at) + _CLOCK_TOLERANCE).isoformat()
        changed_at, sent_at = (
            time if time and _EARLIEST_REPORT < time < latest else None
            for time in (self.changed_at, self.sent_at)
        )
        return replace(self, changed_at=changed_at, sent_at=sent_at)


def accession_key(accession: str) -> str:
    """Normalise an accession number's leading zeros and case, which spreadsheets change."""
    if not accession.isascii():
        return accession
    return accession.lstrip("0") if accession.isdecimal() else accession.upper()


def current_labels_by_source(history: Sequence[Label]) -> dict[LabelSource, Label]:
    """Return each source's current label, given a study's labels in the order of arrival.

    The entries are in order of precedence. A preliminary report never counts.
    """
    current: dict[LabelSource, Label] = {}
    reports = [
        each
        for each in history
        if each.source is LabelSource.HL7 and each.status is not ReportStatus.PRELIMINARY
    ]
    report = reduce(_newer_report, reports) if reports else None
    for label in history:
        if label.source is LabelSource.EXPORT:
            current[label.source] = label
        elif label is report and label.density:
            current[LabelSource.HL7] = label
        elif label is report:  # an earlier export repeats the report that is withdrawn
            current.pop(LabelSource.EXPORT, None)
    if readings := current_reader_labels(history):
        current[LabelSource.READER] = readings[-1]
    return {source: current[source] for source in LabelSource if source in current}


def current_reader_labels(history: Sequence[Label]) -> list[Label]:
    """Return each reader's newest label unless it is withdrawn, in the order of arrival."""
    by_author: dict[str | None, Label] = {}
    for label in history:
        if label.source is LabelSource.READER:
            by_author.pop(label.author if label.density else label.withdrawn_author, None)
            if label.density:
                by_author[label.author] = label
    return [*by_author.values()]


def _newer_report(first: Label, second: Label) -> Label:
    """Pick the newer report. Interfaces replay their queues, so arrival order is unreliable."""
    if first.changed_at and second.changed_at and first.changed_at != second.changed_at:
        return second if second.changed_at > first.changed_at else first
    if first.status is ReportStatus.CORRECTED and second.status is ReportStatus.FINAL:
        return first
    if first.status is ReportStatus.FINAL and second.status is not ReportStatus.FINAL:
        return second
    is_older = first.sent_at and second.sent_at and second.sent_at < first.sent_at
    return first if is_older else second
