"""Take jobs from the queue in several threads, so that today's studies never wait behind priors."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable

from agent.daemon.lifecycle import report
from agent.workflows.kinds import ASSESS
from store.queue import Job, Priority, Queue
from store.site.spool import INGEST

LIVE = (Priority.LIVE,)
BACKGROUND = (Priority.BACKGROUND,)


class Lanes:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._running: dict[str, set[str]] = defaultdict(set)
        self._lock = threading.Lock()

    def is_busy(self) -> bool:
        """Whether a live study is being read or assessed, or is due to be."""
        return any(self._queue.next(kind, LIVE) for kind in (INGEST, ASSESS))

    def work(
        self, kind: str, handle: Callable[[Job], None], priorities: Iterable[Priority] = Priority
    ) -> bool:
        """Run one job, and return whether there was one. Background work gives way to live work."""
        with self._lock:
            job = self._queue.next(kind, priorities, self._running[kind])
            if job is None or (job.priority is Priority.BACKGROUND and self.is_busy()):
                return False
            self._running[kind].add(job.key)
        try:
            handle(job)
        except Exception as error:
            report(error, f"Job {job.id} ({kind}) failed, and will be tried again.")
            self._queue.retry(job)
        else:
            self._queue.finish(job)
        finally:
            with self._lock:
                self._running[kind].discard(job.key)
        return True
