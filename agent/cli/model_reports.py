"""Print what is known of a model: its validation, its backends' trials and its time in shadow."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from agent.terminal import kappa, print_table, say

if TYPE_CHECKING:
    from inference.choosing import Trial
    from inference.report import Figures, Interval, Report
    from inference.shadow import Comparison


def print_validation(model_id: str, report: "Report", objection: str | None) -> None:
    found, rival = report.agreement, report.beside
    say(f"Model {model_id}: linear kappa {kappa(found.kappa)} on {found.patients} test patients.")
    if found.patients:
        both: list[Figures] = [report, *filter(None, [rival])]
        rows = [["Linear kappa", *(kappa(e.agreement.kappa) + _range(e.interval) for e in both)]]
        for name in ("accuracy", "sensitivity", "specificity"):
            rows.append([f"Dense: {name}", *(_percent(getattr(e.dense, name)) for e in both)])
        for device, agreement in report.devices.items():
            kappas = (kappa(each.devices[device].kappa) for each in both)
            rows.append([f"Kappa on {device}, {agreement.patients} patients", *kappas])
        say("")
        print_table(("", "This model", *([f"Serving: {rival.id}"] if rival else [])), rows)
        if rival and rival.gain:
            say(f"Its kappa less the serving model's lies within{_range(rival.gain)}.")
        _print_confusion("Radiologist \\ model", found.confusion)
    if report.serving and not rival:
        say(f"The serving model {report.serving} cannot be run, so it is not compared.")
    passed = f"It passes. To serve it, run `densa model promote {model_id}`."
    say(f"It does not pass: {objection}." if objection else passed)


def print_trials(trials: Sequence["Trial"]) -> None:
    rows = [
        (
            trial.backend,
            None if trial.seconds is None else f"{1000 * trial.seconds:.0f}",
            None if trial.fault else f"{trial.same} of {trial.studies}",
            None if trial.fault else f"{trial.deviation:.4f}",
            f"no: {trial.objection}" if trial.objection else "yes",
        )
        for trial in trials
    ]
    print_table(("Backend", "ms a study", "Same category", "Probabilities off by", "Passes"), rows)


def print_shadow(found: "Comparison") -> None:
    say(f"Model {found.id} has scored {found.studies} live studies in shadow.")
    if found.not_assessed:
        say(f"It did not assess {found.not_assessed} of them.")
    if found.compared:
        say(
            f"Of {found.compared} that were served too, {found.same} have the same category, "
            f"and {found.same_dense} agree on dense or not."
        )
        _print_confusion("Served \\ shadow", found.confusion)
    if found.labelled:
        served = f", and the served results' {kappa(found.serving_kappa)}" if found.compared else ""
        say(
            f"On {found.labelled} with an independent label, "
            f"its kappa is {kappa(found.kappa)}{served}."
        )


def _print_confusion(corner: str, confusion: list[list[int]]) -> None:
    say("")
    print_table(
        (corner, *"abcd"), ((name, *row) for name, row in zip("abcd", confusion, strict=True))
    )
    say("")


def _range(interval: "Interval | None") -> str:
    return f" ({interval[0]:z.2f} to {interval[1]:z.2f})" if interval else ""


def _percent(share: float | None) -> str:
    return "undefined" if share is None else f"{share:.0%}"
