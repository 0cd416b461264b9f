"""Keep the trainer process running while the site is enrolled."""

import logging
import threading
import time
from typing import Self

from agent import processes
from agent.home.site import Site
from agent.workflows.kinds import CONNECTION

log = logging.getLogger(__name__)

_RESTART_SECONDS = 3
# Threads that spin while they wait would take the cores from reading.
_ENVIRONMENT = {"OMP_WAIT_POLICY": "PASSIVE", "OPENBLAS_NUM_THREADS": "1"}


class TrainerSupervisor:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._process: processes.Process | None = None
        self._not_before = 0.0
        self._lock = threading.Lock()
        site.facts.set(CONNECTION, None)

    def tend(self) -> None:
        with self._lock:
            if self._process and (status := self._process.poll()) is not None:
                if status:
                    log.error("The trainer ended with status %d, and will be restarted.", status)
                self._site.facts.set(CONNECTION, None)
                self._process, self._not_before = None, time.monotonic() + _RESTART_SECONDS
            is_due = self._process is None and time.monotonic() >= self._not_before
            if is_due and self._site.membership():
                self._process = processes.spawn(
                    "agent.daemon.trainer",
                    self._site.home,
                    environment=_ENVIRONMENT,
                    gives_way=True,
                )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._not_before = float("inf")
            processes.stop(filter(None, [self._process]))
            self._process = None
