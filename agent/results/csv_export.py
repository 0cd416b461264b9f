"""Write the results of a period as CSV, each beside its study's label."""

import csv
import io
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from agent.home.audit_events import RESULTS_EXPORTED
from agent.results.labelled_studies import Equipment, LabelledStudy, studies_of_period
from agent.results.stores import ComparisonStores
from agent.results.training_overlap import training_overlap
from agent.results.visibility import Disclosure, ReadChannel, mask_if_withheld, record_disclosures
from birads.cautions import cautions_of
from birads.density import Density
from birads.period import Period
from birads.reasons import Reason
from birads.result import Result
from ris_bridge.tables.spreadsheet_cells import escape_csv_cell
from store import files
from store.database import YIELD_SECONDS

COLUMNS = (
    "accession_number",
    "study_instance_uid",
    "study_date",
    "status",
    "reason",
    "density",
    "label",
    "label_source",
    "label_influenced",
    "independent_label",
    "label_conflict",
    "score",
    *(f"probability_{each}" for each in Density),
    "left_density",
    "left_score",
    "right_density",
    "right_score",
    "borderline",
    "marks",
    "device",
    "kind",
    "model",
    "revision",
    "trained_on_patient",
    "opted_out",
    "source",
)
# `densa labels import` rejects the rows of an algorithm, and so never takes these for labels.
_SOURCE = "Densa"
_SHOWN_PER_TRANSACTION = 1000


@dataclass(frozen=True)
class ExportSummary:
    """``assessed``, ``withheld``, ``not_assessed`` and ``pending`` add up to ``studies``.

    ``shown_unlabelled`` counts the densities of studies that have no label yet. ``unread`` counts
    the studies that are still in the spool, which the file lacks.
    """

    studies: int
    labelled: int
    assessed: int
    withheld: int
    not_assessed: int
    pending: int
    shown_unlabelled: int
    unread: int


def export_results(
    site: ComparisonStores,
    path: Path,
    period: Period,
    by: str,
    *,
    only_labelled: bool = False,
    on_row: Callable[[int], None] = lambda _: None,
) -> ExportSummary:
    """The results count as shown once all rows are written, and before the file gets its name."""
    opted_out, may_be_trained_on = site.cohorts.withdrawn(), training_overlap(site)
    counts, disclosures = Counter[str](), list[Disclosure]()
    with files.atomic_writer(path) as file:
        text = io.TextIOWrapper(file, "utf-8", newline="")
        writer = csv.DictWriter(text, COLUMNS)
        writer.writeheader()
        for study, equipment in studies_of_period(site, period):
            if only_labelled and not study.labels.chosen:
                continue
            result = mask_if_withheld(site, study.result)
            row = _study_cells(study, equipment) | _result_cells(result)
            row["trained_on_patient"] = may_be_trained_on(study) if result.density else None
            row["opted_out"] = study.person in opted_out if study.person else None
            writer.writerow({name: escape_csv_cell(cell) for name, cell in row.items()})
            counts["withheld" if result.reason is Reason.WITHHELD else result.status] += 1
            counts["labelled"] += bool(study.labels.chosen)
            counts["shown_unlabelled"] += bool(result.density and not study.labels.chosen)
            disclosures.append(Disclosure(study.record, has_density=bool(result.density)))
            on_row(len(disclosures))
        text.detach()  # flushes, and leaves the file open
        site.audit.record(RESULTS_EXPORTED, by=by, **period.as_json(), rows=len(disclosures))
        for start in range(0, len(disclosures), _SHOWN_PER_TRANSACTION):
            time.sleep(YIELD_SECONDS if start else 0)
            batch = disclosures[start : start + _SHOWN_PER_TRANSACTION]
            record_disclosures(site, batch, by, ReadChannel.EXPORT)
    return ExportSummary(
        studies=len(disclosures),
        labelled=counts["labelled"],
        assessed=counts["assessed"],
        withheld=counts["withheld"],
        not_assessed=counts["not_assessed"],
        pending=counts["pending"],
        shown_unlabelled=counts["shown_unlabelled"],
        unread=site.study_listing.count_unread(),
    )


def _study_cells(study: LabelledStudy, equipment: Equipment) -> dict[str, object]:
    chosen, independent = study.labels.chosen, study.labels.independent
    return {
        "accession_number": study.record.accession,
        "study_instance_uid": study.record.uid,
        "label": study.labels.density,
        "label_source": chosen and chosen.label.source,
        "label_influenced": chosen and chosen.influenced,
        "independent_label": independent and independent.density,
        "label_conflict": study.labels.conflict,
        "device": " + ".join(equipment.devices),
        "kind": " + ".join(equipment.kinds),
        "source": _SOURCE,
    }


def _result_cells(result: Result) -> dict[str, object]:
    cells: dict[str, object] = {
        "study_date": result.study_date,
        "status": result.status,
        "reason": result.reason,
        "density": result.density,
        "score": result.score,
        "borderline": result.borderline,
        "marks": " ".join(cautions_of(result)),
        "model": result.model and result.model.id,
        "revision": result.revision,
    }
    cells |= {f"probability_{name}": each for name, each in (result.probabilities or {}).items()}
    for side, breast in result.breasts.items():
        cells |= {f"{side}_density": breast.density, f"{side}_score": breast.score}
    return cells
