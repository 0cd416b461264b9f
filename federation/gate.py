"""The one way out of a site. Nothing passes until it is in the audit log."""

import hashlib
from collections.abc import Callable

from birads.split import Split
from federation.arrays import Arrays
from federation.policy import Policy
from federation.protocol import EVALUATIONS, Output, Parcel, Refusal, Reply, Task
from store.audit import Audit

SENT = "sent"


class Gate:
    """The policy is read anew each time, so a change holds from the next output on."""

    def __init__(self, policy: Callable[[], Policy], audit: Audit) -> None:
        self.policy = policy
        self._audit = audit

    def admits(self, patients: int) -> bool:
        return patients >= self.policy().min_cohort

    def objection(self, task: Task) -> Refusal | None:
        """Why the policy forbids a task, whatever the number of patients."""
        policy = self.policy()
        is_check = task.wants is Output.READY and task.split is not Split.TRAIN
        if not (policy.trains or is_check or task.wants in (*EVALUATIONS, Output.RECEIPT)):
            return Refusal.EVALUATES_ONLY
        permitted = {Output.HEAD: policy.share_head, Output.SUBGROUPS: policy.share_subgroups}
        is_test = task.split is Split.TEST
        if not permitted.get(task.wants, True) or (is_test and not policy.evaluate_test):
            return Refusal.NOT_PERMITTED
        return None

    def release(self, task: Task, reply: Reply, arrays: Arrays) -> Parcel:
        """Pack a reply, or a refusal in its place if the policy does not let it leave."""
        if objection := self.objection(task):
            return self.refuse(task, objection)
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
            asked=task and task.wants,
            split=task and task.split,
            header=reply.model_dump(mode="json"),
            arrays_sha256=hashlib.sha256(parcel.arrays).hexdigest(),
        )
        return parcel
