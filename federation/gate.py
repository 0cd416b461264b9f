"""The one way out of a site. Nothing passes until it is in the audit log."""

import hashlib
from collections.abc import Callable

from federation.arrays import Arrays
from federation.policy import Policy
from federation.protocol import Output, Parcel, Refusal, Reply, Task
from store.audit import Audit

SENT = "sent"


class Gate:
    """The policy is read anew each time, so a change holds from the next output on."""

    def __init__(self, policy: Callable[[], Policy], audit: Audit) -> None:
        self._policy = policy
        self._audit = audit

    def admits(self, patients: int) -> bool:
        return patients >= self._policy().min_cohort

    def release(self, task: Task, reply: Reply, arrays: Arrays) -> Parcel:
        """Pack a reply, or a refusal in its place if too few patients are behind it."""
        if reply.output is not Output.RECEIPT and not self.admits(reply.patients):
            return self.refuse(task, Refusal.TOO_FEW_PATIENTS)
        return self._record(task, reply, Parcel.pack(reply, arrays))

    def refuse(self, task: Task | None, refusal: Refusal) -> Parcel:
        reply = Reply(output=Output.REFUSAL, refusal=refusal)
        return self._record(task, reply, Parcel.pack(reply))

    def _record(self, task: Task | None, reply: Reply, parcel: Parcel) -> Parcel:
        self._audit.record(
            SENT,
            kind=reply.output,
            bytes=parcel.size,
            job=task and task.job_id,
            round=task and task.round,
            split=task and task.split,
            header=reply.model_dump(mode="json"),
            arrays_sha256=hashlib.sha256(parcel.arrays).hexdigest(),
        )
        return parcel
