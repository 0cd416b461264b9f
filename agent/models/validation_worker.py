"""Validate one model or select its backend, in a low-priority child process.

The child yields the CPU to live studies, and its memory is freed when it ends.
"""

import faulthandler
import logging
import sys
from pathlib import Path

from agent import logs
from agent.home.job_kinds import JobKind
from agent.home.site import Site
from agent.logs import log_failure
from agent.models.backend_selection import (
    failed_parity_check,
    is_backend_selection_due,
    run_backend_selection,
)
from agent.models.promotion import validate_and_promote
from agent.models.stores import ModelStores
from birads.errors import DensaError
from inference.backends.base import CPU
from inference.registry import VALIDATION_FAILED_EVENT
from runtime import processes
from store.queue import QueuedJob

log = logging.getLogger(__name__)

_MAX_ATTEMPTS = 10
_LIMIT_SECONDS = 12 * 3600


def run_validation_worker(site: ModelStores, job: QueuedJob) -> None:
    """Run the job in a child process. Give up after it has failed for about 15 minutes."""
    if job.kind == JobKind.SELECT_BACKEND and not is_backend_selection_due(site, job.key):
        return
    child = processes.spawn(
        "agent.models.validation_worker", site.home, job.kind, job.key, low_priority=True
    )
    if not (status := processes.wait_unless_frozen(child)):
        return
    error = DensaError(f"The validation worker ended with status {status}.", "See the log.")
    if job.attempts < _MAX_ATTEMPTS:
        raise error
    log.error("Giving up. Fix the cause, and run `densa model %s %s`.", job.kind, job.key)
    if job.kind == JobKind.SELECT_BACKEND:
        site.backend_selections.record(
            job.key, [failed_parity_check(CPU, f"the validation worker ended with status {status}")]
        )
    else:
        site.models.record_validation_failure(job.key, error)


def main(home: str, kind: str, model_id: str) -> None:
    processes.end_with_parent()
    logs.configure_logging(logging.INFO)
    faulthandler.dump_traceback_later(_LIMIT_SECONDS, exit=True)
    try:
        site = Site(Path(home))
        if kind == JobKind.SELECT_BACKEND:
            run_backend_selection(site, model_id)
        else:
            _validate(site, model_id)
    except Exception as error:
        log_failure(error, f"Cannot {kind} model {model_id}.")
        sys.exit(1)


def _validate(site: ModelStores, model_id: str) -> None:
    """A failure that has been recorded is the outcome. Trying again would not change it."""
    failures = site.audit.count(VALIDATION_FAILED_EVENT)
    try:
        validate_and_promote(site, model_id)
    except DensaError as error:
        if site.audit.count(VALIDATION_FAILED_EVENT) == failures:
            raise
        log.error("Cannot validate model %s. %s", model_id, error)


if __name__ == "__main__":
    main(*sys.argv[1:])
