"""Durable jobs. A job stays until it is done, so a crash repeats it."""

import json
import math
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from enum import IntEnum
from itertools import product

from runtime.backoff import backoff_seconds
from store.database import Database, Parameters

_MAX_RETRY_SECONDS = 300
_UNTRIED = "attempts = 0 ORDER BY due_at"
_FAILED = "attempts > 0 ORDER BY attempts, due_at"


class Priority(IntEnum):
    LIVE = 0
    BACKGROUND = 1


@dataclass(frozen=True)
class QueuedJob:
    id: int
    kind: str
    key: str
    attempts: int
    priority: Priority


@dataclass(frozen=True)
class DueJobs:
    """The kinds and priorities of the jobs that are due now, and when the next other one is."""

    now: frozenset[tuple[str, Priority]]
    next_at: float


class JobQueue:
    """At most one job for each kind and key, and one process that runs each kind.

    ``on_change`` is called after this process has committed a change of the queue.
    """

    def __init__(self, db: Database) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self._db = db

    def put(
        self, kind: str, key: str, priority: Priority = Priority.LIVE, delay: float = 0
    ) -> None:
        """Add a job, or set the waiting one's time anew. It keeps the more urgent priority.

        The job gets a new id, so finishing a run that began before this call does not remove it.
        """
        self._change(
            """INSERT OR REPLACE INTO queue (kind, key, priority, due_at)
               SELECT :kind, :key, min(:priority, coalesce(min(priority), :priority)), :due
               FROM queue WHERE kind = :kind AND key = :key""",
            {"kind": kind, "key": key, "priority": int(priority), "due": time.time() + delay},
        )

    def postpone(self, job: QueuedJob, delay: float) -> None:
        """Keep a running job for later, unless it was put again with a time of its own."""
        with self._db.transaction():
            if self._db.value("SELECT 1 FROM queue WHERE id = ?", [job.id]):
                self.put(job.kind, job.key, job.priority, delay)

    def raise_priority(self, kind: str, key: str) -> None:
        """Move a waiting job ahead of the background work. It stays due when it was."""
        where = "WHERE kind = ? AND key = ? AND priority > 0"
        if self._db.value(f"SELECT 1 FROM queue {where}", [kind, key]):
            self._change(f"UPDATE queue SET priority = 0 {where}", [kind, key])

    def next(
        self,
        kind: str,
        priorities: Iterable[Priority] = Priority,
        skip: Collection[str] = (),
        *,
        with_failed: bool = True,
    ) -> QueuedJob | None:
        """The most urgent job that is due, and whose key is not in ``skip``. It stays queued.

        A job that has failed may do so again, and slowly, so it comes after those that have not.
        """
        orders = (_UNTRIED, _FAILED) if with_failed else (_UNTRIED,)
        for priority, order in product(priorities, orders):
            rows = self._db.rows(
                f"""SELECT id, kind, key, attempts FROM queue
                    WHERE kind = ? AND priority = ? AND due_at <= ? AND {order} LIMIT ?""",
                [kind, int(priority), time.time(), len(skip) + 1],
            )
            for row in rows:
                if row["key"] not in skip:
                    return QueuedJob(**row, priority=priority)
        return None

    def due(self, kinds: Iterable[str]) -> DueJobs:
        """It only searches the index, so a long queue does not slow it down."""
        jobs = "FROM queue WHERE kind = kinds.value AND priority = priorities.value"
        rows = self._db.rows(
            f"""SELECT kinds.value AS kind, priorities.value AS priority,
                       EXISTS (SELECT 1 {jobs} AND due_at <= :now) AS is_due,
                       (SELECT min(due_at) {jobs} AND due_at > :now) AS next_at
                FROM json_each(:kinds) AS kinds, json_each(:priorities) AS priorities
                WHERE EXISTS (SELECT 1 {jobs})""",
            {
                "kinds": json.dumps(list(kinds)),
                "priorities": json.dumps(list(Priority)),
                "now": time.time(),
            },
        )
        return DueJobs(
            frozenset((row["kind"], Priority(row["priority"])) for row in rows if row["is_due"]),
            min((row["next_at"] for row in rows if row["next_at"]), default=math.inf),
        )

    def finish(self, job: QueuedJob) -> None:
        self._change("DELETE FROM queue WHERE id = ?", [job.id])

    def retry(self, job: QueuedJob) -> None:
        """Try again later, twice as long after each failure."""
        delay = backoff_seconds(job.attempts, limit=_MAX_RETRY_SECONDS)
        self._change(
            "UPDATE queue SET attempts = attempts + 1, due_at = ? WHERE id = ?",
            [time.time() + delay, job.id],
        )

    def retry_now(self, kind: str) -> None:
        """End the back-off of the jobs that have failed, since its cause is gone."""
        now = time.time()
        self._change(
            "UPDATE queue SET due_at = ? WHERE kind = ? AND attempts > 0 AND due_at > ?",
            [now, kind, now],
        )

    def shorten_waits(self, seconds: float) -> None:
        """After the clock has been set back, no job waits for it to catch up."""
        latest = time.time() + seconds
        self._change("UPDATE queue SET due_at = ? WHERE due_at > ?", [latest, latest])

    def holds(self, kind: str, key: str) -> bool:
        return bool(self._db.value("SELECT 1 FROM queue WHERE kind = ? AND key = ?", [kind, key]))

    def count(self, kind: str) -> int:
        return int(self._db.value("SELECT count(*) FROM queue WHERE kind = ?", [kind]))

    def count_failing(self) -> int:
        return int(self._db.value("SELECT count(*) FROM queue WHERE attempts > 0"))

    def count_failing_by_kind(self, min_attempts: int) -> dict[str, int]:
        sql = "SELECT kind, count(*) FROM queue WHERE attempts >= ? GROUP BY kind"
        return dict(self._db.stream(sql, [min_attempts]))

    def _change(self, sql: str, parameters: Parameters) -> None:
        self._db.execute(sql, parameters)
        self._db.after_commit(self.on_change)
