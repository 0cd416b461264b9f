"""Describe what an import of labels has done, or what it would do."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Self

from agent.labels.file_import import LabelImportSummary
from birads.density import Density
from birads.frozen_model import FrozenModel
from birads.plurals import count_of, first_few
from store.site.unparsed_sentences import UnparsedSentence

_ROWS_LISTED = 20


class RejectedRows(FrozenModel):
    """``rows`` lists the numbers of the first few."""

    reason: str
    count: int
    rows: str


class ImportReport(FrozenModel):
    """An import's summary. It is small however large the file is, and names no study."""

    sentences: list[str]
    categories: dict[Density, int]
    rejections: list[RejectedRows]
    abstentions: list[UnparsedSentence]

    @classmethod
    def of(cls, imported: LabelImportSummary, *, dry_run: bool) -> Self:
        by_reason = defaultdict(list)
        for rejection in imported.rejected:
            by_reason[rejection.reason].append(rejection.row)
        counts = Counter(imported.labels.values())
        return cls(
            sentences=list(describe_import(imported, dry_run=dry_run)),
            categories={each: counts[each] for each in Density},
            rejections=[
                RejectedRows(reason=reason, count=len(rows), rows=first_few(rows, _ROWS_LISTED))
                for reason, rows in sorted(by_reason.items(), key=lambda each: -len(each[1]))
            ],
            abstentions=imported.abstentions,
        )

    @property
    def labels(self) -> int:
        return sum(self.categories.values())


def describe_import(imported: LabelImportSummary, *, dry_run: bool) -> Iterator[str]:
    if inexact := imported.matched_loosely:
        labels = count_of(len(inexact), "label matches", "labels match")
        rows = first_few(inexact)
        yield f"{labels} a study except for leading zeros or letter case: rows {rows}."
    read = count_of(len(imported.labels), "label")
    rejected = count_of(len(imported.rejected), "row")
    stored = count_of(imported.stored, "was", "were")
    outcome = "Nothing was stored." if dry_run else f"{stored} new or changed."
    yield f"Read {read} and rejected {rejected}. {outcome}"
    yield f"{count_of(imported.with_study, 'label matches', 'labels match')} a stored study."
    if (unmatched := len(imported.labels) - imported.with_study - imported.discarded) > 0:
        yield (
            f"{count_of(unmatched, 'label has', 'labels have')} no study here yet. "
            "A label is used once its images arrive."
        )
    if imported.discarded:
        labels = count_of(imported.discarded, "label is", "labels are")
        yield f"{labels} discarded, because the patient was erased."
