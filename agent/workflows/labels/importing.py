"""Import an export of labels."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from agent.home.site import Site
from birads.density import Density
from birads.errors import InputError
from birads.joining import Conflict
from birads.label import Label, accession_key
from ris_bridge.export import Export, Layout, Rejection, read_export

Progress = Callable[[str, int], None]
"""Gets "Read" or "Checked", and how many rows that has been done to."""


@dataclass(frozen=True)
class Imported:
    """``matched_loosely`` has the rows that fit a study with other leading zeros or letter case.
    ``with_study`` counts the labels whose study is here. ``stored`` is 0 in a dry run."""

    labels: dict[str, Density]
    rejected: list[Rejection]
    matched_loosely: list[int]
    with_study: int
    stored: int


def import_labels(
    site: Site, path: Path, layout: Layout, dry_run: bool, progress: Progress
) -> Imported:
    settings = site.live_settings.labels
    if "race" in layout.columns and not settings.subgroups:
        raise InputError("This site keeps no race or ethnicity.", "See labels.subgroups.")
    language = layout.language or settings.language
    layout = replace(layout, language=language, with_race=settings.subgroups)
    export = read_export(path, layout, lambda count: progress("Read", count), site.scratch)
    matched, with_study = _match(site, export)

    def counted() -> Iterator[Label]:
        for count, label in enumerate(export.rows.values(), 1):
            progress("Checked", count)
            yield label

    stored = 0 if dry_run else site.labels.add_export(counted())
    if stored:
        site.audit.record("labels_imported", labels=stored)
    export.rows.update(
        (row, replace(export.rows[row], accession=to)) for row, to in matched.items()
    )
    return Imported(export.labels, export.rejected, list(matched), with_study, stored)


def forget_subgroups(site: Site) -> None:
    if not site.live_settings.labels.subgroups:
        site.labels.forget_subgroups()


def _match(site: Site, export: Export) -> tuple[dict[int, str], int]:
    """Tell how the labels fit the studies that are here now, and reject those that fit several."""
    accessions, spellings = site.studies.accessions(), defaultdict(set)
    for accession in filter(None, accessions.values()):
        spellings[accession_key(accession)].add(accession)
    matched, ambiguous, with_study = {}, [], 0
    for row, label in export.rows.items():
        fitting = spellings.get(accession_key(label.accession), ()) if label.accession else ()
        if label.study_uid in accessions or label.accession in fitting:
            with_study += 1
        elif label.loose and len(fitting) > 1:
            ambiguous.append(row)
        elif label.loose and fitting:
            matched[row] = next(iter(fitting))
    for row in ambiguous:
        del export.rows[row]
        export.rejected.append(Rejection(row, Conflict.AMBIGUOUS_ACCESSION.sentence))
    export.rejected.sort(key=lambda rejection: rejection.row)
    return matched, with_study + len(matched)
