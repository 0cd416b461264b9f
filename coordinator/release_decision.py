"""Decide whether each candidate is released automatically or held, and say why."""

import logging
from typing import NamedTuple

from birads.errors import DensaError
from birads.plurals import count_of
from coordinator.candidates import Candidate, Decision
from coordinator.evaluated_models import evaluation_job, model_of_job
from coordinator.paired_scores import ModelEvaluation, load_model_evaluation
from coordinator.releases import Release
from coordinator.stores import CoordinatorStores
from federation.job import Job

log = logging.getLogger(__name__)

KAPPA_MARGIN = -0.03
_SETTING = "releases.automatic"


class Verdict(NamedTuple):
    decision: Decision
    explanation: str


def decide_next_candidate(stores: CoordinatorStores, *, automatic: bool) -> bool:
    """Take the oldest undecided candidate a step further. Return whether it is now decided.

    The step is worked out without the write lock, since that reads whole bundles. It is then taken
    in one transaction, or worked out again if an operator's command has got in between.
    """
    stores.candidates.reopen_resumed()
    waiting, releases = stores.candidates.undecided()[:1], stores.releases.all()
    if not waiting or _is_being_evaluated(stores, waiting[0]):
        return False
    step = _next_step(stores, waiting[0], automatic=automatic)
    with stores.db.transaction():
        if stores.candidates.undecided()[:1] != waiting or stores.releases.all() != releases:
            return True
        if isinstance(step, Job):
            _queue_evaluation(stores, waiting[0], step)
            return False
        _apply(stores, waiting[0], step)
    return True


def _next_step(
    stores: CoordinatorStores, candidate: Candidate, *, automatic: bool
) -> Verdict | Job:
    try:
        step = _judge(stores, candidate)
        if isinstance(step, Job) or step.decision.holds:
            return step
        if not automatic:
            return Verdict(Decision.MANUAL, f"{step.explanation} But {_SETTING} is false.")
        stores.releases.require_bundle(stores.jobs.get(candidate.job))
    except DensaError as error:
        return Verdict(Decision.DAMAGED, f"A file cannot be used. {error}")
    return step


def _is_being_evaluated(stores: CoordinatorStores, candidate: Candidate) -> bool:
    job_id = candidate.evaluation
    return job_id is not None and stores.jobs.progress(job_id).state in ("queued", "running")


def _judge(stores: CoordinatorStores, candidate: Candidate) -> Verdict | Job:
    """Return the verdict, or the evaluation that it needs first."""
    current = stores.releases.current()
    if not stores.releases.all():
        if stores.releases.lost():
            return Verdict(Decision.NO_EVIDENCE, "A restore has lost the releases to compare with.")
        return Verdict(Decision.FIRST, "The federation had no release yet.")
    if current is None:
        return Verdict(Decision.NO_EVIDENCE, "Every release is recalled, so none can be compared.")
    order = [each.id for each in stores.jobs.all()]
    if order.index(current.job) > order.index(candidate.job):
        return Verdict(Decision.OUTDATED, f"Release {current.name} is from a later job.")
    if _is_from_phantoms(stores, candidate.job) and not _is_from_phantoms(stores, current.job):
        return Verdict(Decision.PHANTOMS, f"It was trained on phantoms, unlike {current.name}.")
    if stores.jobs.get(candidate.job).job.privacy:
        return Verdict(
            Decision.PRIVATE,
            "Its job has differential privacy, which an evaluation has not. So none was started.",
        )
    if candidate.evaluation is None or candidate.compared_with != current.model:
        baseline = model_of_job(stores.jobs_folder, current.job, current.name)
        return evaluation_job(
            [baseline, model_of_job(stores.jobs_folder, candidate.job, "candidate")]
        )
    progress = stores.jobs.progress(candidate.evaluation)
    result = load_model_evaluation(stores.job_folder(candidate.evaluation))
    if progress.state == "done" and result:
        return _weigh_evidence(result, candidate, current)
    problem = result.why_empty if result else progress.problem
    cause = f"failed. {problem}" if progress.state == "failed" else "was cancelled."
    retry = f"`densa coordinator resume {candidate.evaluation}` tries again."
    return Verdict(
        Decision.EVALUATION_UNFINISHED,
        f"There is no evidence, because its evaluation beside {current.name} {cause} {retry}",
    )


def _is_from_phantoms(stores: CoordinatorStores, job_id: str) -> bool:
    history = stores.job_folder(job_id).history()
    return history is not None and history.phantoms


def _queue_evaluation(stores: CoordinatorStores, candidate: Candidate, evaluation: Job) -> None:
    current = stores.releases.current()
    assert current is not None
    job_id = stores.jobs.submit(evaluation, by="coordinator")
    stores.candidates.record_evaluation(candidate.job, job_id, current.model)
    _note(stores, candidate, f"Queued job {job_id}, to evaluate the model beside {current.name}.")


def _weigh_evidence(result: ModelEvaluation, candidate: Candidate, current: Release) -> Verdict:
    evidence = result.evidence(candidate.model, current.model)
    difference = evidence.difference
    if difference is None or difference.low is None:
        return Verdict(Decision.NO_EVIDENCE, f"There is no evidence. {evidence.reason}")
    is_not_worse = difference.low > KAPPA_MARGIN
    sites = count_of(len(evidence.sites), "site")
    if result.left_out:
        sites = f"{len(evidence.sites)} of {len(evidence.sites) + len(result.left_out)} sites"
    return Verdict(
        Decision.NOT_WORSE if is_not_worse else Decision.MAY_BE_WORSE,
        f"Its kappa minus that of {current.name} is {difference.value:+.3f} "
        f"({difference.low:+.3f} to {difference.high:+.3f}), by study, on "
        f"{count_of(evidence.patients, 'unseen patient')} at {sites}. "
        f"The lower bound is {'' if is_not_worse else 'not '}above {KAPPA_MARGIN}.",
    )


def _apply(stores: CoordinatorStores, candidate: Candidate, verdict: Verdict) -> None:
    outcome = "held"
    if not verdict.decision.holds:
        notes = f"Released automatically. {verdict.explanation}"
        release = stores.releases.add(
            candidate.job, candidate.model, None, notes, _SETTING, verdict.decision
        )
        outcome = f"released as {release.name}"
    stores.candidates.decide(candidate.job, *verdict)
    _note(stores, candidate, f"Model {candidate.model} was {outcome}. {verdict.explanation}")


def _note(stores: CoordinatorStores, candidate: Candidate, text: str) -> None:
    stores.jobs.note(candidate.job, text)
    log.info("Job %s: %s", candidate.job, text)
