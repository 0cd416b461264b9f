"""Render a site's gain from the federation as one HTML page, for non-specialists."""

from collections.abc import Iterator
from datetime import date

from agent.models.gain import FederationGain, GainVerdict
from birads.plurals import count_of
from coordinator.report.document import (
    FEW_PATIENTS,
    FEW_PATIENTS_WARNING,
    Heading,
    ReportBlock,
    ReportTable,
    render_html,
)
from inference.adaptation import FOLDS
from inference.validation_report import ConfidenceInterval, ValidationMetrics

METRIC_TITLES = ("Linear kappa", "Dense breasts found", "Other breasts cleared")

_VERDICTS = {
    GainVerdict.BETTER: (
        "The model agrees better with this hospital's radiologists than one that the hospital "
        "could have trained alone."
    ),
    GainVerdict.WORSE: (
        "The model agrees less with this hospital's radiologists than one that the hospital "
        "could have trained alone. Adapting it with `densa model adapt` may improve it."
    ),
    GainVerdict.NO_DIFFERENCE: (
        "On this many patients, the model is neither measurably better nor worse than one that "
        "the hospital could have trained alone. The figures below differ by no more than chance "
        "would explain, so they are not a reason to change the model."
    ),
}
_KAPPA_EXPLANATION = (
    "Linear kappa is agreement on the categories a to d beyond chance: 0 is chance and 1 is "
    "perfect. In brackets are 95% intervals. The difference is measured patient by patient, so it "
    "can be clear even where the two models' own intervals overlap."
)
_FEDERATED_FEATURES_NOTE = (
    "It uses this model's image features, which the federation has trained. So it is probably "
    "better than the hospital could have done alone, and the real gain is larger."
)
_PRETRAINED_FEATURES_NOTE = "It uses only image features that no other hospital has trained."


def render_gain_page(gain: FederationGain) -> bytes:
    return render_html(f"What {gain.site} gains by joining", list(_blocks(gain)))


def gain_table_rows(gain: FederationGain) -> list[list[str]]:
    """Return a row for each metric: its title, the model's value and the local baseline's."""
    columns = METRIC_TITLES, metric_cells(gain.model), metric_cells(gain.alone)
    rows = [list(row) for row in zip(*columns, strict=True)]
    if len(gain.model.sources) > 1:
        for source, agreement in gain.model.sources.items():
            title = f"Kappa on {source.name}, {count_of(agreement.patients, 'patient')}"
            baseline = gain.alone.sources[source]
            rows.append([title, _format_kappa(agreement.kappa), _format_kappa(baseline.kappa)])
    return rows


def format_kappa_difference(gain: FederationGain) -> str:
    return _format_kappa(gain.difference, gain.interval, sign="+")


def _blocks(gain: FederationGain) -> Iterator[ReportBlock]:
    patients = gain.model.agreement.patients
    yield _VERDICTS[gain.verdict]
    yield (
        f"The difference in linear kappa is {format_kappa_difference(gain)}, "
        f"on {patients:,} patients."
    )
    yield ReportTable(["", f"Model {gain.id}", "Trained alone"], gain_table_rows(gain))
    yield _KAPPA_EXPLANATION
    if patients < FEW_PATIENTS:
        yield FEW_PATIENTS_WARNING
    yield Heading("How this was measured")
    yield (
        f"Both models were scored on the same {patients:,} patients of this hospital, against "
        "its radiologists' categories. Neither model was trained on a patient that it scored."
    )
    yield (
        f"The other model was trained only on the hospital's own {gain.labelled:,} labelled "
        f"patients, {FOLDS} times, each time without the patients that it then scored. "
        + (_FEDERATED_FEATURES_NOTE if gain.borrows_features else _PRETRAINED_FEATURES_NOTE)
    )
    yield f"Written on {date.today()}. The page names no patient. {gain.notice}"


def metric_cells(metrics: ValidationMetrics) -> list[str]:
    dense = metrics.dense
    assert dense
    sensitivity = specificity = "undefined"
    if dense.sensitivity_interval:
        low, high = dense.sensitivity_interval
        sensitivity = f"{dense.sensitivity:.0%} ({low:.0%} to {high:.0%})"
    if dense.specificity is not None:
        specificity = f"{dense.specificity:.0%}"
    return [_format_kappa(metrics.agreement.kappa, metrics.interval), sensitivity, specificity]


def _format_kappa(
    value: float | None, interval: ConfidenceInterval | None = None, sign: str = ""
) -> str:
    if value is None:
        return "undefined"
    low_to_high = " to ".join(f"{each:{sign}z.2f}" for each in interval or ())
    return f"{value:{sign}z.2f}" + (f" ({low_to_high})" if interval else "")
