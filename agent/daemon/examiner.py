"""Validate or tune one model, in a process that gives way to reading and then frees its memory."""

import logging
import sys
from pathlib import Path

from agent import logs, processes
from agent.daemon.lifecycle import report
from agent.home.site import Site
from agent.workflows.kinds import TUNE
from agent.workflows.models import welcome_model
from agent.workflows.tuning import tune_model
from birads.errors import DensaError
from store.queue import Job


def examine(site: Site, job: Job) -> None:
    child = processes.spawn("agent.daemon.examiner", site.home, job.kind, job.key, gives_way=True)
    if status := child.wait():
        raise DensaError(f"Its process ended with status {status}.", "See the lines above.")


if __name__ == "__main__":
    processes.end_with_parent()
    logs.configure(logging.INFO)
    home, kind, model_id = sys.argv[1:]
    try:
        (tune_model if kind == TUNE else welcome_model)(Site(Path(home)), model_id)
    except Exception as error:
        report(error, f"Cannot {kind} model {model_id}.")
        sys.exit(1)
