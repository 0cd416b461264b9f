"""The site's acceptance of its policy, and its decision on each requested job."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from birads.errors import NotFoundError
from store.audit import AuditLog
from store.database import Database, timestamp

JobDecision = Literal["approved", "declined"]

MAX_UNDECIDED = 1000


@dataclass(frozen=True)
class PolicyAcceptance:
    """``policy`` is JSON, or None at a site that enrolled before acceptance was required.

    None counts as accepting any policy that does not turn on a later kind of output.
    """

    policy: str | None
    accepted_by: str
    accepted_at: str


@dataclass(frozen=True)
class JobRequest:
    """``job`` is JSON. ``refusal`` is set if the site's last answer to it was a refusal."""

    hash: str
    job: str
    asked_at: str
    decision: JobDecision | None
    decided_by: str | None
    decided_at: str | None
    refusal: str | None


class ApprovalStore:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._audit = AuditLog(db)

    def acceptance(self) -> PolicyAcceptance | None:
        row = self._db.row(
            "SELECT policy, accepted_by, accepted_at FROM acceptances WHERE withdrawn_at IS NULL"
        )
        return PolicyAcceptance(**row) if row else None

    def accept(self, policy: str, by: str) -> None:
        with self._db.transaction():
            self.end_acceptance()
            row = {"policy": policy, "accepted_by": by, "accepted_at": timestamp()}
            self._db.insert("acceptances", row)
            self._audit.record("policy_accepted", by=by, policy=json.loads(policy))

    def withdraw(self, by: str) -> None:
        with self._db.transaction():
            if self.end_acceptance():
                self._audit.record("policy_withdrawn", by=by)

    def record_request(self, job_hash: str, job: str) -> JobDecision | None:
        """Record that a job was requested, and return the decision on it, if there is one."""
        row = self._db.row("SELECT decision FROM job_requests WHERE hash = ?", [job_hash])
        if row is None:
            with self._db.transaction():
                sql = "INSERT OR IGNORE INTO job_requests (hash, job, asked_at) VALUES (?, ?, ?)"
                self._db.execute(sql, [job_hash, job, timestamp()])
                self._db.execute(
                    """DELETE FROM job_requests WHERE hash IN (SELECT hash FROM job_requests
                       WHERE decision IS NULL ORDER BY rowid DESC LIMIT -1 OFFSET ?)""",
                    [MAX_UNDECIDED],
                )
        decision: JobDecision | None = row["decision"] if row else None
        return decision

    def is_declined(self, job_hash: str) -> bool:
        sql = "SELECT 1 FROM job_requests WHERE hash = ? AND decision = 'declined'"
        return bool(self._db.value(sql, [job_hash]))

    def record_refusal(self, job_hash: str, refusal: str | None) -> None:
        """Record the site's latest refusal of a job, or None if it took part."""
        self._db.execute(
            "UPDATE job_requests SET refusal = :why WHERE hash = :hash AND refusal IS NOT :why",
            {"hash": job_hash, "why": refusal},
        )

    def requests(self) -> list[JobRequest]:
        """Return the requested jobs, newest first."""
        rows = self._db.rows("SELECT * FROM job_requests ORDER BY rowid DESC")
        return [JobRequest(**row) for row in rows]

    def find(self, hash_prefix: str) -> JobRequest:
        prefix = hash_prefix.strip().lower()
        found = [each for each in self.requests() if each.hash.startswith(prefix)]
        if len(found) != 1 or len(prefix) < 4:
            raise NotFoundError(
                "That is not the hash of one job.",
                "Give at least its first four characters, from `densa jobs list`.",
            )
        return found[0]

    def decide(self, hash_prefix: str, decision: JobDecision, by: str) -> JobRequest:
        with self._db.transaction():
            request = self.find(hash_prefix)
            self._db.execute(
                """UPDATE job_requests SET decision = ?, decided_by = ?, decided_at = ?
                   WHERE hash = ?""",
                [decision, by, timestamp(), request.hash],
            )
            # A restored site needs the job itself, if it was requested after the backup.
            kept = {"definition": json.loads(request.job)} if decision == "declined" else {}
            self._audit.record(f"job_{decision}", job_hash=request.hash, by=by, **kept)
        return request

    def repeat_decline(self, details: dict[str, Any], at: str) -> bool:
        """On a restored site, decline a job again. ``details`` are those of the audit entry."""
        if "definition" in details:
            self.record_request(details["job_hash"], json.dumps(details["definition"]))
        sql = """UPDATE job_requests SET decision = 'declined', decided_by = :by, decided_at = :at
                 WHERE hash = :job_hash AND decision IS NOT 'declined'"""
        return bool(self._db.execute(sql, details | {"at": at}))

    def end_acceptance(self) -> int:
        """Unlike `withdraw`, this is not audited."""
        sql = "UPDATE acceptances SET withdrawn_at = ? WHERE withdrawn_at IS NULL"
        return self._db.execute(sql, [timestamp()])
