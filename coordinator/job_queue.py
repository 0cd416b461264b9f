"""The queue of training jobs, and their progress notes."""

import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from birads.errors import DensaError, NotFoundError, RefusedError
from coordinator.job_participation import describe_sites
from coordinator.job_sites import JobSiteStore
from federation.job import Job
from store.audit import AuditLog
from store.database import Database, Row, timestamp

TrainingJobState = Literal["queued", "running", "done", "failed", "cancelled"]

_MAX_INTERRUPTIONS = 5


@dataclass(frozen=True)
class JobProgress:
    """``sites`` says what each site does or did. ``latest`` is the last note on anything else."""

    state: TrainingJobState
    model_id: str | None
    problem: str | None
    remedy: str | None
    notes: list[str]
    latest: str | None
    sites: list[str]


@dataclass(frozen=True)
class JobRecord:
    """A queued job. If ``tests`` names another job, it only scores that one at ``test_sites``."""

    id: str
    job: Job
    state: TrainingJobState
    submitted_at: str
    model_id: str | None
    challenge: str | None
    entrant: str | None
    tests: str | None
    test_sites: list[str]

    @property
    def is_open(self) -> bool:
        return self.state in ("queued", "running")


def new_job_id() -> str:
    return secrets.token_hex(6)


class TrainingJobQueue:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._audit = AuditLog(db)
        self.sites = JobSiteStore(db)

    def submit(
        self,
        job: Job,
        challenge: str | None = None,
        entrant: str | None = None,
        tests: str | None = None,
        test_sites: Sequence[str] = (),
        *,
        job_id: str | None = None,
        by: str | None = None,
    ) -> str:
        job_id = job_id or new_job_id()
        row = {"job": job.model_dump_json(), "state": "queued", "submitted_at": timestamp()}
        entry = {"challenge": challenge, "entrant": entrant, "tests": tests}
        with self._db.transaction():
            self._db.insert(
                "jobs", {"id": job_id, **row, **entry, "test_sites": json.dumps(test_sites)}
            )
            details = {key: value for key, value in entry.items() if value}
            models = {"models": [each.id for each in job.models]} if job.models else {}
            self._audit.record(
                "job_submitted", job=job_id, name=job.name, by=by, **details, **models
            )
        return job_id

    def all(self) -> list[JobRecord]:
        """Oldest first, which is the order in which they run."""
        return list(map(_record_from_row, self._db.rows("SELECT * FROM jobs ORDER BY rowid")))

    def get(self, id_prefix: str) -> JobRecord:
        rows = self._db.rows("SELECT * FROM jobs WHERE instr(id, ?) = 1", [id_prefix.lower()])
        if len(rows) != 1 or not id_prefix:
            raise NotFoundError(
                f"{id_prefix} is not the id of one job.", "See `densa coordinator jobs`."
            )
        return _record_from_row(rows[0])

    def find_by_job_or_model(self, id_prefix: str) -> JobRecord | None:
        """Find the one job whose id, or that of the model that it has made, starts like this."""
        if not (id_prefix and id_prefix.isascii()):
            return None
        sql = """SELECT * FROM jobs
                 WHERE instr(id, :start) = 1 OR (instr(model_id, :start) = 1 AND tests IS NULL)"""
        rows = self._db.rows(sql, {"start": id_prefix.lower()})
        return _record_from_row(rows[0]) if len(rows) == 1 else None

    def get_by_job_or_model(self, id_prefix: str) -> JobRecord:
        if record := self.find_by_job_or_model(id_prefix):
            return record
        raise NotFoundError(
            f"{id_prefix} is not the id of one job or model.", "See `densa coordinator candidates`."
        )

    def start_next(self) -> tuple[str, Job] | None:
        """Start the next job. One that is still marked as running was interrupted: it is first."""
        row = self._db.row(
            """SELECT id, job FROM jobs WHERE state IN ('queued', 'running')
               ORDER BY state = 'queued', rowid LIMIT 1"""
        )
        if row is None or not self._transition(row["id"], ("queued", "running"), "running"):
            return None
        return row["id"], _job_from_row(row)

    def is_running(self, job_id: str) -> bool:
        return bool(self._db.value("SELECT state = 'running' FROM jobs WHERE id = ?", [job_id]))

    def note(self, job_id: str, text: str, *, about_sites: bool = False) -> None:
        note = {"at": timestamp(), "text": text, "about_sites": about_sites}
        self._db.insert("job_notes", {"job_id": job_id, **note})

    def finish(self, job_id: str, model_id: str | None) -> None:
        """Mark a job as done, even if it was cancelled too late to stop."""
        with self._db.transaction():
            self._db.execute(
                "UPDATE jobs SET state = 'done', model_id = ? WHERE id = ?", [model_id, job_id]
            )
            self._audit.record("job_done", job=job_id, model=model_id)

    def fail(self, job_id: str, error: DensaError) -> None:
        with self._db.transaction():
            if self._transition(job_id, ("queued", "running"), "failed", error):
                self._audit.record("job_failed", job=job_id)

    def cancel(self, job_id: str, by: str) -> None:
        with self._db.transaction():
            if not self._transition(job_id, ("queued", "running"), "cancelled"):
                raise RefusedError(
                    f"Job {job_id} has ended already: its state is {self.get(job_id).state}.",
                    "There is nothing to cancel.",
                )
            self._audit.record("job_cancelled", job=job_id, by=by)
            self.note(job_id, f"Cancelled by {by}.")

    def repeat_cancellation(self, job_id: str) -> bool:
        """In a restored home, cancel a job again. Return False if it has ended, or is unknown."""
        if was_open := bool(self._transition(job_id, ("queued", "running"), "cancelled")):
            self.note(job_id, "Cancelled after the backup that was restored.")
        return was_open

    def resume(self, job_id: str) -> None:
        with self._db.transaction():
            record = self.get(job_id)
            if record.challenge and not record.tests:
                raise RefusedError("An entry of a challenge is not resumed.", "Submit it again.")
            if not self._transition(job_id, ("failed", "cancelled"), "queued"):
                raise RefusedError(
                    f"Job {job_id} is {record.state}.", "Only a failed or cancelled job resumes."
                )
            self.forget_interruptions(job_id)
            self._audit.record("job_resumed", job=job_id)

    def forget_interruptions(self, job_id: str) -> None:
        """Reset the count of interruptions, because the job has made progress."""
        self._db.execute("UPDATE jobs SET interruptions = 0 WHERE id = ?", [job_id])

    def resume_interrupted(self) -> None:
        """Queue interrupted jobs again at startup. Fail one that keeps crashing the process."""
        with self._db.transaction():
            self._db.execute(
                "UPDATE jobs SET interruptions = interruptions + 1 WHERE state = 'running'"
            )
            for row in self._db.rows("SELECT id, interruptions FROM jobs WHERE state = 'running'"):
                if row["interruptions"] < _MAX_INTERRUPTIONS:
                    self._transition(row["id"], ("running",), "queued")
                else:
                    problem = f"The coordinator stopped {_MAX_INTERRUPTIONS} times during the job."
                    self.fail(row["id"], DensaError(problem, "Check its memory, and resume."))

    def progress(self, job_id: str) -> JobProgress:
        # The state is read first, so that a finished job always comes with its last notes.
        (row,) = self._db.rows(
            "SELECT state, model_id, problem, remedy FROM jobs WHERE id = ?", [job_id]
        )
        notes = self._db.rows("SELECT * FROM job_notes WHERE job_id = ? ORDER BY id", [job_id])
        return JobProgress(
            **row,
            notes=[note["text"] for note in notes],
            latest=next((note["text"] for note in notes[::-1] if not note["about_sites"]), None),
            sites=describe_sites(self.sites.of(job_id), is_running=row["state"] == "running"),
        )

    def _transition(
        self,
        job_id: str,
        from_states: tuple[TrainingJobState, ...],
        state: TrainingJobState,
        error: DensaError | None = None,
    ) -> bool:
        return bool(
            self._db.execute(
                "UPDATE jobs SET state = ?, problem = ?, remedy = ? "
                f"WHERE id = ? AND state IN ({', '.join('?' * len(from_states))})",
                [state, error and error.problem, error and error.remedy, job_id, *from_states],
            )
        )


def _job_from_row(row: Row) -> Job:
    return Job.from_stored(row["job"], f"Job {row['id']}")


def _record_from_row(row: Row) -> JobRecord:
    columns = {name: row[name] for name in JobRecord.__dataclass_fields__}
    columns["job"] = _job_from_row(row)
    columns["test_sites"] = json.loads(row["test_sites"])
    return JobRecord(**columns)
