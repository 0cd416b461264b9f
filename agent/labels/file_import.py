"""Import labels from a file that the RIS has exported."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from agent.labels.abstentions import AbstentionCounter
from agent.labels.patient_evidence import PatientLookup
from agent.labels.stores import LabelStores
from birads.density import Density
from birads.errors import InputError
from birads.label import Label, accession_key
from birads.label_matching import LabelConflict
from ris_bridge.exports.layout import ExportLayout
from ris_bridge.exports.reader import CONFLICT, RejectedRow, RisExport, read_export
from store.site.unparsed_sentences import UnparsedSentence

ImportProgressCallback = Callable[[str, int], None]
"""Gets a step's name to display, and the number of rows that the step has done."""


@dataclass(frozen=True)
class LabelImportSummary:
    """``matched_loosely`` has the rows that fit a study with other leading zeros or letter case.
    ``with_study`` counts the labels whose study is here, and ``discarded`` those of erased
    patients. ``stored`` is 0 in a dry run."""

    labels: dict[str, Density]
    rejected: list[RejectedRow]
    matched_loosely: list[int]
    with_study: int
    discarded: int
    stored: int
    abstentions: list[UnparsedSentence]


def import_labels(
    site: LabelStores,
    path: Path,
    layout: ExportLayout,
    *,
    dry_run: bool,
    progress: ImportProgressCallback,
    by: str | None = None,
) -> LabelImportSummary:
    settings = site.settings.labels
    if "race" in layout.columns and not settings.subgroups:
        raise InputError("This site does not store race or ethnicity.", "See labels.subgroups.")
    language = layout.language or settings.language
    identify = PatientLookup(site).identify
    abstentions = AbstentionCounter(site)
    layout = replace(
        layout,
        language=language,
        with_race=settings.subgroups,
        identify=identify,
        phrases=settings.taught,
        statuses=settings.statuses,
        on_abstention=abstentions.add,
    )
    export = read_export(path, layout, lambda count: progress("Read", count), site.scratch)
    matched, with_study = _match_rows_to_studies(site, export)
    admits = site.withdrawals.label_filter()
    discarded = {row for row, label in export.rows.items() if not admits(label)}

    def counted() -> Iterator[Label]:
        # In the order of the index, each transaction rewrites only a few of its pages.
        ordered = sorted(export.rows.values(), key=lambda each: each.accession or "")
        for count, label in enumerate(ordered, 1):
            progress("Checked", count)
            yield label

    stored = 0 if dry_run else site.labels.add_export(counted())
    if not dry_run:
        abstentions.store()
    if stored:
        site.audit.record("labels_imported", labels=stored, by=by)
    export.rows.update(
        (row, replace(export.rows[row], accession=to)) for row, to in matched.items()
    )
    return LabelImportSummary(
        labels=export.labels,
        rejected=export.rejected,
        matched_loosely=list(matched),
        with_study=len(with_study - discarded),
        discarded=len(discarded),
        stored=stored,
        abstentions=abstentions.commonest(),
    )


def delete_subgroups_if_disabled(site: LabelStores) -> None:
    if not site.settings.labels.subgroups:
        site.labels.forget_subgroups()


def _match_rows_to_studies(site: LabelStores, export: RisExport) -> tuple[dict[int, str], set[int]]:
    """Match the rows to stored studies, and reject ambiguous or conflicting rows.

    Return the accession number of each loosely matched row, and the rows that have a study.
    """
    accessions, spellings = site.studies.accessions(), defaultdict(set)
    numbers = site.studies.all_accessions()
    for _, accession in numbers:
        spellings[accession_key(accession)].add(accession)
    matched: dict[int, str] = {}
    faults: dict[int, str] = {}
    placed: dict[str | None, list[int]] = defaultdict(list)
    for row, label in export.rows.items():
        fitting = spellings.get(accession_key(label.accession), ()) if label.accession else ()
        if label.study_uid in accessions:
            placed[label.study_uid].append(row)
        elif label.accession in fitting:
            placed[label.accession].append(row)
        elif label.loose and len(fitting) > 1:
            faults[row] = LabelConflict.AMBIGUOUS_ACCESSION.sentence
        elif label.loose and fitting:
            matched[row] = next(iter(fitting))
            placed[matched[row]].append(row)
    for names in numbers:  # one row may name a study by UID, and one by number
        rows = [row for name in names for row in placed.get(name, ())]
        patients = {export.rows[row].patient for row in rows} - {None}
        if len({export.rows[row].density for row in rows}) > 1 and len(patients) < len(rows):
            faults.update(dict.fromkeys(rows, CONFLICT))
    with_study = {row for rows in placed.values() for row in rows if row not in faults}
    for row, fault in faults.items():
        del export.rows[row]
        matched.pop(row, None)
        export.rejected.append(RejectedRow(row, fault))
    export.rejected.sort(key=lambda rejection: rejection.row)
    return matched, with_study
