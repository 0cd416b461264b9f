"""Run the queued jobs, one at a time."""

import logging
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from birads.errors import DensaError
from birads.plurals import count_of, join_names
from birads.split import Split
from coordinator.aggregation import SumAggregator
from coordinator.approval_wait import Readiness, wait_for_approval
from coordinator.job_history import JobFolder, has_disk_space_for_round
from coordinator.job_participation import JobParticipation
from coordinator.job_queue import JobRecord, TrainingJobQueue
from coordinator.masking_plan import MaskingPlan, impossible_masking_error, plan_masking
from coordinator.model_evaluation import evaluate_models
from coordinator.pretrained import PretrainedWeightsStore
from coordinator.site_faults import FaultCode, SiteFault
from coordinator.site_queries import SiteQuery, query_sites
from coordinator.site_transport import (
    InterruptibleTransport,
    NoReply,
    explain_absences,
    require_sites,
)
from coordinator.task_dispatch import TaskDispatcher
from enrollment.certificate_authority import CertificateAuthority
from federation.job import Job
from federation.protocol import NO_JOB, OutputKind, Payload
from store.database import is_storage_fault

log = logging.getLogger(__name__)

# Longer than a site's longest pause between two attempts to connect.
_RECONNECT_SECONDS = 40
_NOTICE_SECONDS = 20

ProgressCallback = Callable[[str], None]


class _CancelledError(Exception):
    pass


class _CancellableTransport:
    """A transport that raises `_CancelledError` once the job is cancelled."""

    def __init__(self, sites: InterruptibleTransport, is_running: Callable[[], bool]) -> None:
        self._sites = sites
        self._is_running = is_running
        self.enrolled = sites.enrolled
        self.online = sites.online
        self.capabilities = sites.capabilities
        self.explain_absences = partial(explain_absences, sites)

    def raise_if_cancelled(self) -> None:
        if not self._is_running():
            raise _CancelledError

    def ask(
        self, sites: Sequence[str], task: Payload, seconds: float
    ) -> Iterator[tuple[str, Payload | NoReply]]:
        self.raise_if_cancelled()
        return self._sites.ask(sites, task, seconds, self.raise_if_cancelled)

    def wait_for_reconnect(self, sites: Collection[str], seconds: float) -> list[str]:
        """Wait for one of the sites, then briefly for the others. Return those online."""

        def reconnected() -> list[str]:
            return [site for site in self.online() if site in sites]

        def missing() -> set[str]:
            return {*sites} & {*self.enrolled()} - {*reconnected()}

        self.wait(seconds, lambda: bool(reconnected()) or not missing())
        self.wait(min(seconds, _RECONNECT_SECONDS) if reconnected() else 0, lambda: not missing())
        return reconnected()

    def wait(self, seconds: float, until: Callable[[], bool] = lambda: False) -> None:
        deadline = time.monotonic() + seconds
        while not until() and (remaining := deadline - time.monotonic()) > 0:
            self.raise_if_cancelled()
            self._sites.wait_for_change(remaining)


class TrainingJobRunner:
    """Runs the queue. A job waits ``approval_seconds`` for the sites to approve it.

    ``on_progress`` is called often while a job waits for the sites, and at each of its notes.
    """

    def __init__(
        self,
        jobs: TrainingJobQueue,
        sites: InterruptibleTransport,
        pretrained: PretrainedWeightsStore,
        authority: CertificateAuthority,
        folder: Path,
        approval_seconds: float,
        on_progress: Callable[[], None] = lambda: None,
    ) -> None:
        self._on_progress = on_progress
        self._approval_seconds = approval_seconds
        self._jobs = jobs
        self._sites = sites
        self._pretrained = pretrained
        self._authority = authority
        self._folder = folder

    def run_next(self) -> bool:
        """Run the next job, and return whether there was one. Wait while the disk is full."""
        if not has_disk_space_for_round(self._folder.parent):
            return False
        started = self._jobs.start_next()
        if started is None:
            return False
        job_id = started[0]
        note = partial(self._note, job_id)

        def is_running() -> bool:
            self._on_progress()
            return self._jobs.is_running(job_id)

        record = self._jobs.get(job_id)
        sites = _CancellableTransport(self._sites, is_running)
        try:
            model_id = None
            if record.job.models:
                self._evaluate(record, sites, note)
            elif record.tests:
                model_id = self._test(record, sites, note)
            else:
                model_id = self._train(record, sites, note)
            self._jobs.finish(job_id, model_id)
        except _CancelledError:
            log.info("Job %s is cancelled.", job_id)
        except DensaError as error:
            log.error("Job %s failed. %s", job_id, error)
            self._jobs.fail(job_id, error)
        except Exception as error:
            if is_storage_fault(error):
                raise
            log.exception("Job %s failed.", job_id)
            problem = f"The job failed with {type(error).__name__}."
            self._jobs.fail(job_id, DensaError(problem, "See the coordinator's log."))
        return True

    def _note(self, job_id: str, text: str, *, about_sites: bool = False) -> None:
        log.info("Job %s: %s", job_id, text)
        self._jobs.note(job_id, text, about_sites=about_sites)
        self._on_progress()

    def _participation(self, job_id: str) -> JobParticipation:
        note, store = partial(self._note, job_id, about_sites=True), self._jobs.sites
        return JobParticipation(note, store.of(job_id), partial(store.save, job_id))

    def _train(
        self, record: JobRecord, sites: _CancellableTransport, note: ProgressCallback
    ) -> str | None:
        require_sites(sites.enrolled(), record.job)
        folder = JobFolder(self._folder / record.id)
        history = folder.history()
        initial = self._pretrained.start(history.job if history else record.job, note)
        # torch stays unloaded until the first job.
        from coordinator.report.job_report import write_job_report
        from coordinator.rounds import FederatedTrainer

        job = initial.job
        participation = self._participation(record.id)
        note(f"The job trains {job.architecture} from {job.weights[:19]} weights.")
        _wait_for_sites(sites)
        plan = MaskingPlan(job) if history else plan_masking(job, sites)
        job = self._start(job, plan, sites, participation, note)

        def note_progress(text: str) -> None:
            note(text)
            if folder.history() != history:
                self._jobs.forget_interruptions(record.id)

        trainer = FederatedTrainer(
            record.id, job, sites, folder.path, note_progress, participation=participation
        )
        key = self._authority.bundle_key()
        with self._telling_waiting_sites(job, participation):
            model_id = trainer.run(
                initial.backbone, key, initial.companion, distribute_bundle=not record.challenge
            )
        write_job_report(record.id, model_id, folder, folder)
        return model_id

    def _start(
        self,
        job: Job,
        plan: MaskingPlan,
        sites: _CancellableTransport,
        participation: JobParticipation,
        note: ProgressCallback,
    ) -> Job:
        """Return the job that the sites have decided on. `auto` is off if too few of them stay."""
        if plan.is_impossible:
            raise impossible_masking_error(plan.note)
        if plan.note:
            note(plan.note)
        with self._telling_waiting_sites(plan.job, participation):
            seconds = self._approval_seconds
            ready, left_out = _wait_for_trainers(plan.job, sites, seconds, participation)
        if left_out and plan.job.is_masked and not job.is_masked:
            fallback = plan_masking(job, sites, left_out)
            if not fallback.job.is_masked:
                return self._start(job, fallback, sites, participation, note)
        participation.record_start(ready, left_out)
        return plan.job

    @contextmanager
    def _telling_waiting_sites(self, job: Job, participation: JobParticipation) -> Iterator[None]:
        """If the job is cancelled or fails, tell the sites that have yet to approve it.

        The receipt names no run, so it ends no site's training state, and the job can resume.
        """
        try:
            yield
        except (_CancelledError, DensaError):
            if waiting := participation.awaiting_approval():
                TaskDispatcher(NO_JOB, job, self._sites, log.info).gather(
                    OutputKind.RECEIPT,
                    None,
                    0,
                    {},
                    SumAggregator({}),
                    needs_quorum=False,
                    among=waiting,
                    quiet=True,
                    seconds=_NOTICE_SECONDS,
                )
            raise

    def _evaluate(
        self, record: JobRecord, sites: _CancellableTransport, note: ProgressCallback
    ) -> None:
        """Score the job's models. After an interruption, every site scores them again."""
        require_sites(sites.enrolled(), record.job)
        names = join_names(f"{each.name} {each.id[:8]}" for each in record.job.models)
        note(f"The job evaluates {names}.")
        _wait_for_sites(sites)
        result = evaluate_models(
            record.id,
            record.job,
            sites,
            self._authority.bundle_key(),
            self._folder,
            self._participation(record.id),
            approval_seconds=self._approval_seconds,
        )
        if result.pooled is None:
            raise DensaError(
                result.why_empty,
                f"Fix the cause, and run `densa coordinator resume {record.id}`.",
            )
        patients = count_of(result.pooled.patients or 0, "unseen patient")
        scored_at = join_names(str(each.site) for each in result.sites)
        note(f"The models were scored on {patients} at {scored_at}.")

    def _test(
        self, record: JobRecord, sites: _CancellableTransport, note: ProgressCallback
    ) -> str | None:
        from coordinator.finalisation import load_final_model
        from coordinator.model_scoring import evaluate_at_sites
        from coordinator.report.job_report import write_job_report

        entry = self._jobs.get(record.tests or "")
        folder = JobFolder(self._folder / record.id)
        trained = JobFolder(self._folder / entry.id)
        history = trained.history()
        assert history is not None
        note(f"The job scores {entry.entrant}'s entry on test patients.")
        _wait_for_sites(sites)
        if not folder.evaluation.exists():
            participation = self._participation(record.id)
            dispatcher = TaskDispatcher(entry.id, history.job, sites, note, participation)
            dispatcher.evaluators |= set(history.evaluators)
            dispatcher.holders = history.holders
            evaluation = evaluate_at_sites(
                dispatcher, load_final_model(trained, history), Split.TEST
            )
            missing = {*record.test_sites} & {*sites.enrolled()} - evaluation.scope.sites.keys()
            if missing or not evaluation.scope.sites:
                raise DensaError(
                    f"The test lacks {', '.join(sorted(missing)) or 'every site'}.",
                    "Fix the cause or revoke the site. "
                    f"Then run `densa coordinator resume {record.id}`.",
                )
            folder.path.mkdir(parents=True, exist_ok=True)
            evaluation.save(folder.evaluation)
        write_job_report(entry.id, entry.model_id, trained, folder)
        return entry.model_id


def _wait_for_sites(sites: _CancellableTransport) -> None:
    sites.wait(_RECONNECT_SECONDS, lambda: sites.online() == sites.enrolled())


def _wait_for_trainers(
    job: Job, sites: _CancellableTransport, seconds: float, participation: JobParticipation
) -> tuple[list[str], dict[str, SiteFault]]:
    """Return the sites that are ready to train, and why the others are left out."""

    def ask(to_ask: Sequence[str]) -> Readiness:
        answer = query_sites(SiteQuery(job=job, split=Split.TRAIN), sites, to_ask)
        TaskDispatcher(NO_JOB, job, sites, participation.note).require_capable_quorum()
        trainers = [site for site in answer.patients if site not in job.evaluators]
        return Readiness(trainers, answer.faults, answer.quorum)

    answer = wait_for_approval(job, ask, sites.enrolled(), sites.wait, seconds, participation)
    # A site that is still busy with an earlier task may yet answer the job's first one.
    left_out = {
        site: fault
        for site, fault in answer.faults.items()
        if site not in job.evaluators and fault.code is not FaultCode.BUSY
    }
    return answer.ready, left_out
