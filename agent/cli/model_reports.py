"""Print the reports of `densa model`: validation, operating points, parity checks and shadow."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from agent.models.operating_point_table import format_sensitivity
from agent.terminal import format_kappa, format_percent, print_table, say
from birads.plurals import count_of

if TYPE_CHECKING:
    from inference.parity import ParityCheck
    from inference.shadow import ShadowComparison
    from inference.validation_report import (
        BaselineMetrics,
        ConfidenceInterval,
        ValidationMetrics,
        ValidationReport,
        ValidationThresholds,
    )


def print_validation(
    model_id: str,
    report: "ValidationReport",
    thresholds: "ValidationThresholds",
    objection: str | None,
) -> None:
    agreement = report.agreement
    kappa = format_kappa(agreement.kappa)
    say(f"Model {model_id}: linear kappa {kappa} on {report.patients_in_words}.")
    baselines = {f"Serving: {report.serving}": report.beside}
    if report.before and report.before.id != report.serving:
        baselines[f"Parent: {report.before.id}"] = report.before
    if agreement.patients:
        _print_metrics(report, {title: each for title, each in baselines.items() if each})
        _print_confusion("Radiologist \\ model", agreement.confusion)
    if report.serving and not report.beside:
        say(f"The serving model {report.serving} cannot be run, so it is not compared.")
    for source, each in report.sources.items():
        if each.patients < (least := thresholds.min_source_patients):
            say(f"Results from {source.name} are marked as not validated below {least} patients.")
    for warning in report.dense_warnings(thresholds):
        say(f"Warning: {warning}. See `densa model operating-point {model_id}`.")
    for warning in report.kind_warnings(thresholds):
        say(f"Warning: {warning}. See `densa model adapt`.")
    passed = f"It passes. To serve it, run `densa model promote {model_id}`."
    say(f"It does not pass: {objection}." if objection else passed)


def _print_metrics(report: "ValidationReport", baselines: dict[str, "BaselineMetrics"]) -> None:
    models: list[ValidationMetrics] = [report, *baselines.values()]
    dense = [each.dense for each in models if each.dense]
    borderline = [each.borderline for each in models if each.borderline]
    rows: list[list[object]] = [
        ["Patients", *(each.agreement.patients for each in models)],
        [
            "Linear kappa",
            *(
                format_kappa(each.agreement.kappa) + _format_interval(each.interval)
                for each in models
            ),
        ],
        ["Dense: accuracy", *(format_percent(each.accuracy) for each in dense)],
        ["Dense: sensitivity", *map(format_sensitivity, dense)],
        ["Dense: specificity", *(format_percent(each.specificity) for each in dense)],
        ["Studies marked borderline", *(each.marked for each in borderline)],
        [
            "Dense/not dense errors marked borderline",
            *(f"{each.caught} of {each.errors}" for each in borderline),
        ],
    ]
    for source, agreement in report.sources.items():
        on_source = (each.sources.get(source) for each in models)
        kappas = (format_kappa(each.kappa) if each else None for each in on_source)
        patients = count_of(agreement.patients, "patient")
        rows.append([f"Kappa on {source.device}, {source.kind.display_name}, {patients}", *kappas])
    say("")
    print_table(("", "This model", *baselines), rows)
    for baseline in baselines.values():
        if baseline.gain:
            say(
                f"On the same {count_of(baseline.agreement.patients, 'patient')}, this model's "
                f"kappa minus that of {baseline.id} is between {baseline.gain[0]:z.2f} and "
                f"{baseline.gain[1]:z.2f} (95% confidence interval)."
            )


def print_parity_checks(checks: Sequence["ParityCheck"]) -> None:
    rows = [
        (
            check.backend,
            None if check.seconds is None else f"{1000 * check.seconds:.0f}",
            None if check.fault else f"{check.same} of {check.studies}",
            None if check.fault else f"{check.deviation:.4f}",
            f"no: {check.objection}" if check.objection else "yes",
        )
        for check in checks
    ]
    print_table(("Backend", "ms a study", "Same category", "Probabilities off by", "Passes"), rows)


def print_shadow(comparison: "ShadowComparison") -> None:
    studies = count_of(comparison.studies, "live study", "live studies")
    say(f"Model {comparison.id} has scored {studies} in shadow.")
    if comparison.not_assessed:
        say(f"It did not assess {comparison.not_assessed} of them.")
    if comparison.compared:
        say(
            f"Of {comparison.compared} that were served too, {comparison.same} have the same "
            f"category, and {comparison.same_dense} agree on dense or not."
        )
        _print_confusion("Served \\ shadow", comparison.confusion)
    if comparison.labelled:
        served = (
            f", and the served results' {format_kappa(comparison.serving_kappa)}"
            if comparison.compared
            else ""
        )
        say(
            f"On {comparison.labelled} with an independent label, "
            f"its kappa is {format_kappa(comparison.kappa)}{served}."
        )


def _print_confusion(corner: str, confusion: list[list[int]]) -> None:
    say("")
    print_table(
        (corner, *"abcd"), ((name, *row) for name, row in zip("abcd", confusion, strict=True))
    )
    say("")


def _format_interval(interval: "ConfidenceInterval | None") -> str:
    return f" ({interval[0]:z.2f} to {interval[1]:z.2f})" if interval else ""
