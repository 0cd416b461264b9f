"""One job's report and model card."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from rich.filesize import decimal

from birads.manifest import intended_use_notice
from coordinator.evaluation import FederatedEvaluation
from coordinator.job_history import JobFolder, JobHistory
from coordinator.report import plots, scores
from coordinator.report.document import (
    Heading,
    ReportBlock,
    ReportTable,
    render_html,
    render_markdown,
)
from coordinator.report.privacy import privacy_blocks
from federation.job import Job
from store import files

_INTENDED_USE = (
    "It estimates BI-RADS density (a to d) from CC and MLO views of 2D digital mammograms. Its "
    "labels are the reading radiologists', who often disagree with each other. A site should "
    "validate it on its own patients before it serves: agreement is usually lower on a device "
    "or in a population that it has not seen."
)
_PERSONALISED_NOTE = (
    "Each site that trained has a model with its own layers, and its scores here are of that. The "
    "bundle is for other sites: the ensemble of the layers that sites share, where any does."
)
_SITE_HEADS_NOTE = (
    "Each site that trained has a model with a head of its own, and its scores here are of that. "
    "The bundle is for other sites: it has one head for all, which they can adapt."
)
_VALIDATION_BIAS_NOTE = (
    "Validation patients also choose the round and fit the calibration, so scores on them are "
    "somewhat high."
)


def write_job_report(
    job_id: str, model_id: str | None, trained: JobFolder, into: JobFolder
) -> None:
    """Write the report and model card. For a sealed test, ``into`` is not ``trained``."""
    history = trained.history()
    assert history is not None
    evaluation = FederatedEvaluation.load(into.evaluation) if into.evaluation.exists() else None
    summary = list(_summary(job_id, model_id, history))
    headline = list(scores.headline_blocks(evaluation)) if evaluation else []
    if evaluation and evaluation.scope.sites and into is trained:
        headline.append(_VALIDATION_BIAS_NOTE)
    if history.kept and history.kept.noised:
        headline += privacy_blocks(history.job, history.kept.noised)
    keys: list[ReportBlock] = [
        Heading("The job"),
        ReportTable(
            ["Key", "Value"],
            list(_flatten_keys(history.job.model_dump(exclude=_unused_job_keys(history.job)))),
        ),
    ]
    details = list(scores.detail_blocks(evaluation)) if evaluation else []
    report = [*summary, *headline, *details, *_rounds(history), *keys]
    files.write(into.report, render_html(f"Densa job {history.job.name}", report))
    use = (
        _INTENDED_USE
        if model_id
        else "A backbone for other jobs to start from. It gives no density."
    )
    groups = list(scores.subgroup_blocks(evaluation)) if evaluation else []
    card = [*summary, Heading("Use and limits"), use, *headline, *groups, *keys]
    files.write(into.card, render_markdown(f"Model card: {history.job.name}", card))


def _summary(job_id: str, model_id: str | None, history: JobHistory) -> Iterator[ReportBlock]:
    job = history.job
    last = history.rounds[-1]
    kept = history.kept
    assert kept is not None
    completed = f"{last.number} of {job.rounds}" if job.rounds else "none were asked for"
    yield intended_use_notice(phantoms=history.phantoms)
    if job.description:
        yield job.description
    if history.ended:
        yield history.ended
    if job.is_personal:
        yield _PERSONALISED_NOTE
    if job.has_site_heads and not job.privacy:
        yield _SITE_HEADS_NOTE
    yield ReportTable(
        ["Fact", "Value"],
        [
            ["Job", job_id],
            ["Model", model_id],
            ["Architecture", " + ".join(job.architectures)],
            ["Started from", job.weights],
            ["Rounds completed", f"{completed} ({last.method})"],
            ["Round kept", kept.round if job.rounds else None],
            ["Training patients", _counts(history.patients)],
            ["Validation patients in the final head", _counts(kept.refitted)],
            ["Secure aggregation", "on" if job.is_masked else "off"],
            ["Sites that only evaluate", ", ".join(history.evaluators) or None],
            ["Working time", f"{last.seconds:.0f} s"],
            ["Sent by the sites in the rounds", decimal(last.bytes_from_sites)],
            ["Their tasks, unchanged weights included", decimal(last.bytes_to_sites)],
        ],
    )


def _rounds(history: JobHistory) -> Iterator[ReportBlock]:
    series = {}
    for site in sorted({site for each in history.rounds for site in each.losses}):
        own = [each for each in history.rounds if site in each.losses]
        series[site] = [each.number for each in own], [each.losses[site][0] for each in own]
    yield Heading("Rounds")
    if series and len(history.rounds) > 1:
        yield plots.line_plot(series, "Validation loss")
    rows = [
        [
            each.number,
            each.method,
            None if (loss := each.validation.mean()) is None else f"{loss:.3f}",
            f"{each.seconds:.0f}",
            f"{each.images / each.training_seconds:.1f}" if each.training_seconds else None,
        ]
        for each in history.rounds
    ]
    yield ReportTable(["Round", "Method", "Validation loss", "Seconds so far", "Images/s"], rows)


def _unused_job_keys(job: Job) -> set[str]:
    unused = {"format", "description", "head" if job.task == "dino" else "dino"}
    if job.privacy:
        unused |= {"ridge", "cut_points"}
    return unused | {"fine_tuning"} if job.never_fine_tunes else unused


def _counts(patients: Mapping[str, int]) -> str | None:
    return ", ".join(f"{site} {n or '(withheld)'}" for site, n in sorted(patients.items())) or None


def _flatten_keys(keys: Mapping[str, Any], prefix: str = "") -> Iterator[list[str]]:
    for key, value in keys.items():
        if isinstance(value, dict) and value:
            yield from _flatten_keys(value, f"{prefix}{key}.")
        elif value is not None:
            yield [prefix + key, value if isinstance(value, str) else json.dumps(value)]
