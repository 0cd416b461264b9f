"""Run the queued jobs, one at a time."""

import logging
import time
from pathlib import Path

from birads.errors import DensaError
from coordinator.jobs import Jobs
from coordinator.pretrained import Pretrained
from coordinator.sites import Sites
from enrollment.authority import Authority
from federation.job import Job

log = logging.getLogger(__name__)

# Longer than a site's longest pause between two attempts to connect.
_GATHERING_SECONDS = 40


class Runner:
    def __init__(
        self, jobs: Jobs, sites: Sites, pretrained: Pretrained, authority: Authority, folder: Path
    ) -> None:
        self._jobs = jobs
        self._sites = sites
        self._pretrained = pretrained
        self._authority = authority
        self._folder = folder

    def run_next(self) -> bool:
        """Return whether there was a job."""
        started = self._jobs.start_next()
        if started is None:
            return False
        job_id, job = started
        try:
            self._jobs.finish(job_id, self._run(job_id, job))
        except DensaError as error:
            log.error("Job %s failed. %s", job_id, error)
            self._jobs.fail(job_id, error)
        except Exception as error:
            log.exception("Job %s failed.", job_id)
            problem = f"The job failed with {type(error).__name__}."
            self._jobs.fail(job_id, DensaError(problem, "See the coordinator's log."))
        return True

    def _run(self, job_id: str, job: Job) -> str:
        def note(text: str) -> None:
            log.info("Job %s: %s", job_id, text)
            self._jobs.note(job_id, text)

        if not self._sites.enrolled():
            raise DensaError(
                "No site has enrolled.", "Invite one: `densa coordinator invite SITE`."
            )
        weights = self._pretrained.load(job.architecture) if job.weights == "imagenet" else None
        from coordinator.rounds import Rounds  # torch stays unloaded until the first job

        deadline = time.monotonic() + _GATHERING_SECONDS
        while self._sites.online() != self._sites.enrolled() and time.monotonic() < deadline:
            time.sleep(0.2)
        online = ", ".join(self._sites.online()) or "no site"
        note(f"Training {job.architecture} from {job.weights} weights with {online}.")
        rounds = Rounds(job_id, job, self._sites, self._folder / job_id, note)
        return rounds.run(weights, self._authority.bundle_key())
