"""The site's labels as CSV that is safe to open in a spreadsheet."""

import csv
from collections.abc import Iterator
from typing import IO

from agent.labels.stores import LabelStores
from birads.label_matching import LabelCandidate
from ris_bridge.tables.spreadsheet_cells import escape_csv_cell
from store.site.label_matches import JoinedStudy

_COLUMNS = (
    "accession_number",
    "study_instance_uid",
    "density",
    "source",
    "status",
    "edition",
    "recorded_at",
    "influenced",
    "counts",
    "conflict",
    "study_date",
    "split",
)


def write_labels_csv(site: LabelStores, file: IO[str], *, history: bool) -> int:
    """Write each study's label, or all that it ever had, and return the number of rows."""
    subgroups = site.settings.labels.subgroups
    columns = (*_COLUMNS, "race", "age") if subgroups else _COLUMNS
    writer, count = csv.writer(file, quoting=csv.QUOTE_ALL), 0
    writer.writerow(columns)
    for row in _rows(site, history=history):
        writer.writerow(map(escape_csv_cell, row[: len(columns)]))
        count += 1
    return count


def _rows(site: LabelStores, *, history: bool) -> Iterator[tuple[object, ...]]:
    for study in site.label_matches.studies():
        chosen = study.labels.chosen
        for each in study.labels.history if history else filter(None, [chosen]):
            yield _row(each, study)
    if history:
        yield from (
            _row(each, None) for labels in site.label_matches.without_study() for each in labels
        )
    else:
        yield from (_row(each, None) for _, each in site.label_matches.waiting())


def _row(candidate: LabelCandidate, study: JoinedStudy | None) -> tuple[object, ...]:
    label, counts = candidate.label, study is not None and candidate is study.labels.chosen
    return (
        study.accession if study else label.accession,
        study.uid if study else label.study_uid,
        label.density,
        label.source,
        label.status,
        label.edition,
        candidate.recorded_at,
        candidate.influenced,
        counts,
        study and study.labels.conflict,
        study and study.study_date,
        study and study.split,
        study.labels.race if study else label.race,
        study and study.age,
    )
