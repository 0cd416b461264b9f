"""Render the agreement of a period's results with the radiologists as one HTML page."""

from collections.abc import Iterator, Sequence
from datetime import date

import numpy as np

from agent.models.gain_report import METRIC_TITLES, metric_cells
from agent.results.agreement import (
    MIN_PATIENTS,
    AgreementReport,
    Comparison,
    GroupFigures,
    StudyOutcome,
)
from agent.terminal import format_percent
from birads.density import Density
from birads.manifest import intended_use_notice
from birads.metrics import Agreement
from birads.plurals import count_of
from coordinator.report.document import (
    FEW_PATIENTS,
    FEW_PATIENTS_WARNING,
    Heading,
    ReportBlock,
    ReportTable,
    render_html,
)
from inference.validation_report import ValidationMetrics

FIGURE_TITLES = ("Studies", "Patients", *METRIC_TITLES, "Agree on dense", "Same category")

_INDEPENDENT, _LABELLED = "Independent comparison", "All labelled studies"
_OUTCOMES = {
    StudyOutcome.INDEPENDENT: "Independent",
    StudyOutcome.TRAINED_ON: "Not independent: the model may have been trained on the patient",
    StudyOutcome.INFLUENCED: "Not independent: the label came after the result was shown",
    StudyOutcome.WITHHELD: f"Left out: withheld results, of fewer than {MIN_PATIENTS} patients",
    StudyOutcome.UNLABELLED: "Left out: no label",
    StudyOutcome.LABEL_CONFLICT: "Left out: the label may be another patient's",
    StudyOutcome.NOT_ASSESSED: "Left out: not assessed",
    StudyOutcome.PENDING: "Left out: waiting to be assessed",
    StudyOutcome.OPTED_OUT: "Left out: the patient has opted out of research",
}
_WHY_NOT_INDEPENDENT = {
    StudyOutcome.TRAINED_ON: (
        "Where the model was trained or adapted on the patient, see the model's validation instead."
    ),
    StudyOutcome.INFLUENCED: (
        "With labels.withhold_share, a site keeps some of its labels independent."
    ),
}
_METRICS_EXPLANATION = (
    "Linear kappa is agreement on the categories a to d beyond chance: 0 is chance and 1 is "
    "perfect. Dense means c or d. “Found” is the share of the radiologists' dense studies that "
    "Densa also calls dense, and “cleared” is the same for their other studies. In brackets are "
    "95% intervals, which count patients, since one woman's studies are alike."
)
_INDEPENDENT_EXPLANATION = (
    "Each of these labels reached Densa before its result was shown or sent, and the model was "
    "not trained on the patient. These are the figures to quote."
)
_LABELLED_EXPLANATION = (
    "This uses every study's current label. A radiologist who has seen a result tends to agree "
    "with it, and a model does better on patients that it was trained on. So these figures are "
    "probably too good."
)


def render_agreement_page(report: AgreementReport) -> bytes:
    return render_html(f"Densa and the radiologists of {report.site}", list(_blocks(report)))


def summary_rows(report: AgreementReport) -> list[list[str]]:
    """Return a row for each comparison: its name, and the figures of `FIGURE_TITLES`."""
    return [[name, *_figure_cells(each.overall)] for name, _, each in _comparisons(report)]


def verdict(report: AgreementReport) -> str:
    if report.independent:
        overall = report.independent.overall
        patients = count_of(overall.agreement.patients, "patient")
        kappa, *_ = metric_cells(overall)
        return f"In the independent comparison, on {patients}, the linear kappa is {kappa}."
    if report.labelled:
        causes = [text for each, text in _WHY_NOT_INDEPENDENT.items() if report.studies[each]]
        problem = "No study allows an independent comparison, so the figures are probably too good."
        return " ".join([problem, *causes])
    return "No study can be compared. That takes both a result and a label."


def _comparisons(report: AgreementReport) -> Iterator[tuple[str, str, Comparison]]:
    if report.independent:
        yield _INDEPENDENT, _INDEPENDENT_EXPLANATION, report.independent
    if report.labelled and report.labelled is not report.independent:
        yield _LABELLED, _LABELLED_EXPLANATION, report.labelled


def _blocks(report: AgreementReport) -> Iterator[ReportBlock]:
    total = count_of(sum(report.studies.values()), "study", "studies")
    yield f"This page covers {total} {report.period}. {verdict(report)}"
    if rows := summary_rows(report):
        yield ReportTable(["Comparison", *FIGURE_TITLES], rows)
        yield _METRICS_EXPLANATION
    yield from _accounting(report)
    for name, explanation, comparison in _comparisons(report):
        yield Heading(name)
        yield explanation
        yield from _comparison_blocks(comparison)
    if report.not_assessed:
        yield Heading("Studies that were not assessed")
        yield "The figures say nothing about these studies."
        yield ReportTable(
            ["Reason", "Device", "Studies", "Meaning"],
            [
                [
                    each.reason,
                    each.device,
                    f"{each.studies:,}",
                    each.reason and each.reason.sentence,
                ]
                for each in report.not_assessed
            ],
        )
    yield f"Written on {date.today()}. The page names no patient. {intended_use_notice()}"


def _accounting(report: AgreementReport) -> Iterator[ReportBlock]:
    counts = [(title, report.studies[each]) for each, title in _OUTCOMES.items()]
    if rows := [[title, f"{count:,}"] for title, count in counts if count]:
        yield Heading("How each study counts")
        yield ReportTable(["How it counts", "Studies"], rows)
    if report.withheld:
        yield (
            f"The figures include {report.withheld:,} results that are withheld from readers. "
            "They stay withheld."
        )
    if report.unread:
        studies = count_of(report.unread, "more study", "more studies")
        yield f"The images of {studies}, of any date, still wait to be read."


def _comparison_blocks(comparison: Comparison) -> Iterator[ReportBlock]:
    confusion = np.array(comparison.overall.agreement.confusion)
    yield _confusion_table(comparison.overall.agreement)
    yield (
        f"In this confusion matrix, Densa's category is the radiologist's in "
        f"{count_of(confusion.trace(), 'study', 'studies')}, a higher one in "
        f"{np.triu(confusion, 1).sum():,} and a lower one in {np.tril(confusion, -1).sum():,}."
    )
    groups = {
        "Device": comparison.devices,
        "Kind of image": comparison.kinds,
        "Model": comparison.models,
    }
    for title, members in groups.items():
        yield ReportTable([title, *FIGURE_TITLES], [_group_cells(each) for each in members])
    sizes = [each.patients for members in groups.values() for each in members]
    if min(sizes) < MIN_PATIENTS:
        yield f"A group of fewer than {MIN_PATIENTS} patients gets no figures."
    sizes = [size for size in sizes if size >= MIN_PATIENTS]
    if min([*sizes, comparison.overall.agreement.patients]) < FEW_PATIENTS:
        yield FEW_PATIENTS_WARNING


def _confusion_table(agreement: Agreement) -> ReportTable:
    def with_total(title: str, counts: Sequence[int]) -> list[str]:
        return [title, *(f"{count:,}" for count in (*counts, sum(counts)))]

    rows = zip(Density, agreement.confusion, strict=True)
    totals = [sum(column) for column in zip(*agreement.confusion, strict=True)]
    return ReportTable(
        ["Studies", *(f"Densa: {each}" for each in Density), "All"],
        [
            *(with_total(f"Radiologist: {each}", row) for each, row in rows),
            with_total("All", totals),
        ],
    )


def _group_cells(group: GroupFigures) -> list[str | None]:
    if group.metrics:
        # An interval stays on one line, however long the group's name is.
        return [group.name, *(each.replace(" ", "\xa0") for each in _figure_cells(group.metrics))]
    counts = [f"{group.studies:,}", f"{group.patients:,}"]
    return [group.name, *counts, "too few", *[None] * (len(FIGURE_TITLES) - len(counts) - 1)]


def _figure_cells(metrics: ValidationMetrics) -> list[str]:
    agreement = metrics.agreement
    same = sum(row[grade] for grade, row in enumerate(agreement.confusion))
    return [
        f"{agreement.studies:,}",
        f"{agreement.patients:,}",
        *metric_cells(metrics),
        format_percent(metrics.dense.accuracy if metrics.dense else None),
        format_percent(same / agreement.studies),
    ]
