"""Ask the sites for one output, and keep going with those that give a sound one."""

from collections.abc import Callable

from birads.errors import DensaError, InputError
from birads.split import Split
from coordinator.aggregation import Aggregate
from coordinator.sites import Silence, Sites
from federation.arrays import Arrays
from federation.job import Job
from federation.protocol import Output, Parcel, Refusal, Reply, Task

_REFUSALS = {
    Refusal.TOO_FEW_PATIENTS: "it has fewer labelled patients in that split than its "
    "policy.min_cohort",
    Refusal.INVALID_TASK: "it found the task invalid; its log says why",
    Refusal.BUNDLE_REFUSED: "it refused the bundle; its log says why",
    Refusal.FAILED: "the task failed there; its log says why",
}


class NoQuorumError(DensaError):
    """Too few sites gave a sound output."""


class Exchange:
    """``note`` hears of every site that is left out, by name and with the cause."""

    def __init__(self, job_id: str, job: Job, sites: Sites, note: Callable[[str], None]) -> None:
        self._job_id = job_id
        self._job = job
        self._sites = sites
        self._note = note
        self.quorum = job.quorum or len(sites.enrolled()) // 2 + 1

    def gather(
        self,
        wants: Output,
        split: Split | None,
        round_number: int,
        arrays: Arrays,
        into: Aggregate,
        needs_quorum: bool = True,
    ) -> dict[str, Reply]:
        """Return the replies that went into the aggregate, by site."""
        task = Task(
            job_id=self._job_id, job=self._job, round=round_number, wants=wants, split=split
        )
        online = self._sites.online()
        faults = {site: "it is offline" for site in self._sites.enrolled() if site not in online}
        replies: dict[str, Reply] = {}
        parcel = Parcel.pack(task, arrays)
        for site, outcome in self._sites.ask(online, parcel, self._job.round_seconds):
            result = _admit(site, outcome, wants, into)
            if isinstance(result, Reply):
                replies[site] = result
            else:
                faults[site] = result
        causes = [f"No {wants} from {site}: {fault}." for site, fault in sorted(faults.items())]
        if needs_quorum and len(replies) < self.quorum:
            count = f"{len(replies)} of the sites gave {wants}, and the quorum is {self.quorum}."
            raise NoQuorumError(
                " ".join([f"In round {round_number}, {count}", *causes]),
                "Mend that, or lower the job's quorum, and run the job again.",
            )
        for cause in causes:
            self._note(f"Round {round_number}: {cause}")
        return dict(sorted(replies.items()))


def _admit(site: str, outcome: Parcel | Silence, wants: Output, into: Aggregate) -> Reply | str:
    if isinstance(outcome, Silence):
        return outcome.value
    try:
        reply, arrays = outcome.unpack(Reply)
    except InputError:
        return "its reply cannot be read"
    if reply.refusal is not None:
        return _REFUSALS[reply.refusal]
    if reply.output is not wants:
        return f"it sent {reply.output} instead"
    if reply.patients == 0 and wants is not Output.RECEIPT:
        return "no patient is behind its reply"
    fault = into.add(site, reply, arrays)
    return f"its reply was refused, since {fault}" if fault else reply
