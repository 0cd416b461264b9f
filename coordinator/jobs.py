"""The queue of jobs, and what each has reported."""

import secrets
from dataclasses import dataclass
from typing import Literal

from birads.errors import DensaError
from federation.job import Job
from store.audit import Audit
from store.database import Database, timestamp


@dataclass(frozen=True)
class Progress:
    state: Literal["queued", "running", "done", "failed"]
    model_id: str | None
    problem: str | None
    remedy: str | None
    notes: list[str]


class Jobs:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._audit = Audit(db)

    def submit(self, job: Job) -> str:
        job_id = secrets.token_hex(6)
        row = {"job": job.model_dump_json(), "state": "queued", "submitted_at": timestamp()}
        with self._db.transaction():
            self._db.insert("jobs", {"id": job_id, **row})
            self._audit.record("job_submitted", job=job_id, name=job.name)
        return job_id

    def start_next(self) -> tuple[str, Job] | None:
        row = self._db.row("SELECT id, job FROM jobs WHERE state = 'queued' ORDER BY rowid LIMIT 1")
        if row is None:
            return None
        self._db.execute("UPDATE jobs SET state = 'running' WHERE id = ?", [row["id"]])
        return row["id"], Job.model_validate_json(row["job"])

    def note(self, job_id: str, text: str) -> None:
        self._db.insert("job_notes", {"job_id": job_id, "at": timestamp(), "text": text})

    def finish(self, job_id: str, model_id: str) -> None:
        with self._db.transaction():
            self._db.execute(
                "UPDATE jobs SET state = 'done', model_id = ? WHERE id = ?", [model_id, job_id]
            )
            self._audit.record("job_done", job=job_id, model=model_id)

    def fail(self, job_id: str, error: DensaError) -> None:
        with self._db.transaction():
            self._db.execute(
                "UPDATE jobs SET state = 'failed', problem = ?, remedy = ? WHERE id = ?",
                [error.problem, error.remedy, job_id],
            )
            self._audit.record("job_failed", job=job_id)

    def fail_interrupted(self) -> None:
        for row in self._db.rows("SELECT id FROM jobs WHERE state = 'running'"):
            error = DensaError("The coordinator stopped during the job.", "Run the job again.")
            self.fail(row["id"], error)

    def progress(self, job_id: str) -> Progress:
        # The state is read first, so that a finished job always comes with its last notes.
        (row,) = self._db.rows(
            "SELECT state, model_id, problem, remedy FROM jobs WHERE id = ?", [job_id]
        )
        notes = self._db.rows("SELECT text FROM job_notes WHERE job_id = ? ORDER BY id", [job_id])
        return Progress(**row, notes=[note["text"] for note in notes])
