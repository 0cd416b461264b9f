"""What the site has sent for each job, and who decided on it, as the audit log has recorded it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from agent.terminal import format_bytes
from birads.dates import format_local_time
from birads.plurals import count_of
from federation.answer_quota import SENT_EVENT
from federation.policy import STATISTIC_OUTPUTS
from federation.protocol import NO_JOB, OutputKind
from federation.refusals import TaskRefusal
from store.audit import AuditLog

_DECISIONS = {"job_approved": "Approved", "job_declined": "Declined"}
_MAX_ROWS = 25
_MAX_ENTRIES = 2000
_OWN_CAUSES = {
    TaskRefusal.AWAITS_APPROVAL: "it was waiting for approval",
    TaskRefusal.DECLINED: "it had been declined here",
}


@dataclass(frozen=True)
class SentMessages:
    """Messages of one kind in one ``run``, which is the coordinator's ID of the job.

    A question that was asked before the job began has no run.
    """

    run: str | None
    kind: str
    refusal: TaskRefusal | None
    count: int
    bytes: int
    first_at: str
    last_at: str
    last_entry: int


@dataclass(frozen=True)
class JobEvent:
    at: str
    text: str


@dataclass(frozen=True)
class JobHistory:
    sent: list[SentMessages]
    decisions: list[JobEvent]

    @property
    def statistics(self) -> list[SentMessages]:
        return [each for each in self.sent if each.kind in STATISTIC_OUTPUTS]

    @property
    def runs(self) -> list[str]:
        """The runs that got statistics, in their order."""
        return list(dict.fromkeys(each.run for each in self.statistics if each.run))

    @property
    def statistics_in_words(self) -> str | None:
        return _describe_size(self.statistics) if self.statistics else None

    def by_run(self) -> dict[str | None, list[SentMessages]]:
        runs = dict.fromkeys(each.run for each in self.sent)
        return {run: [each for each in self.sent if each.run == run] for run in runs}

    def last(self, *refusals: TaskRefusal) -> SentMessages | None:
        """Return the latest of these refusals, or without any, the latest message."""
        found = [each for each in self.sent if not refusals or each.refusal in refusals]
        return max(found, key=lambda each: each.last_entry, default=None)

    def is_answered_after(self, refusal: SentMessages) -> bool:
        """Whether the site has since taken part, or was told that the job is over."""
        return any(
            each.last_entry > refusal.last_entry
            and each.kind not in (OutputKind.REFUSAL, OutputKind.MASKING)
            for each in self.sent
        )

    def events(self) -> list[JobEvent]:
        """Oldest first. Messages that repeat are one event, at the time of the first."""
        events = [*self._events_of_runs(), *self._events_of_signals(), *self.decisions]
        return sorted(events, key=lambda each: each.at)

    def _events_of_runs(self) -> Iterator[JobEvent]:
        for run in dict.fromkeys(each.run for each in self.statistics):
            sent = [each for each in self.statistics if each.run == run]
            purpose = f"Took part in run {run}" if run else "Answered a comparison of jobs"
            yield JobEvent(sent[0].first_at, f"{purpose}, and sent {_describe_size(sent)}.")

    def _events_of_signals(self) -> Iterator[JobEvent]:
        for each in self.sent:
            text = None
            if each.refusal:
                text = f"Refused a task, since {describe_refusal(each.refusal)}"
            elif each.kind == OutputKind.READY and not each.run:
                text = "Told the coordinator that the site is ready"
            elif each.kind == OutputKind.RECEIPT:
                text = f"Run {each.run} ended" if each.run else "The coordinator stopped the job"
            until = f" ({each.count:,} times, until {format_local_time(each.last_at)})"
            if text:
                yield JobEvent(each.first_at, f"{text}{until if each.count > 1 else ''}.")


@dataclass(frozen=True)
class MessageRow:
    """Consecutive audit entries that say the same. ``entry`` and ``at`` are those of the latest."""

    entry: int
    first_entry: int
    at: str
    count: int
    bytes: int
    job_hash: str | None
    run: str | None
    round: int | None
    kind: str
    refusal: str | None
    patients: int | None
    split: str | None


@dataclass(frozen=True)
class MessagePage:
    """Newest first. The next page has the entries before ``older``."""

    rows: list[MessageRow]
    older: int | None


def read_job_histories(audit: AuditLog, job_hash: str | None = None) -> dict[str, JobHistory]:
    """Return the history of each job, or of one, by its hash. An unknown job's is empty."""
    histories = defaultdict[str, JobHistory](lambda: JobHistory([], []))
    by = ["job_hash", "job", "kind", "header.refusal"]
    for (found, run, kind, refusal), span in audit.spans(
        SENT_EVENT, by, 0, **_of(job_hash)
    ).items():
        code = TaskRefusal(refusal) if refusal else None
        histories[found].sent.append(SentMessages(_run(run), kind, code, *span))
    for entry in audit.search(list(_DECISIONS)):
        if isinstance(details := entry["details"], dict):  # or the log was edited
            text = f"{_DECISIONS[entry['event']]} by {details['by']}."
            histories[details["job_hash"]].decisions.append(JobEvent(entry["at"], text))
    return histories


def read_messages(audit: AuditLog, before: int, job_hash: str | None = None) -> MessagePage:
    entries = audit.latest([SENT_EVENT], _MAX_ENTRIES, before, **_of(job_hash))
    readable = (each for each in entries if isinstance(each["details"], dict))
    rows = []
    for content, group in groupby(readable, _content):
        same = list(group)
        size = sum(each["details"]["bytes"] for each in same)
        rows.append(
            MessageRow(same[0]["id"], same[-1]["id"], same[0]["at"], len(same), size, **content)
        )
    has_more = len(rows) > _MAX_ROWS or len(entries) == _MAX_ENTRIES
    rows = rows[:_MAX_ROWS]
    return MessagePage(rows, rows[-1].first_entry if has_more and rows else None)


def describe_refusal(refusal: TaskRefusal) -> str:
    return _OWN_CAUSES.get(refusal, refusal.cause)


def _content(entry: dict[str, Any]) -> dict[str, Any]:
    details, header = entry["details"], entry["details"].get("header", {})
    run = _run(details.get("job"))
    return {
        "job_hash": details.get("job_hash"),
        "run": run,
        "round": details.get("round") if run else None,
        "kind": details["kind"],
        "refusal": header.get("refusal"),
        "patients": header.get("patients"),
        "split": details.get("split"),
    }


def _of(job_hash: str | None) -> dict[str, str]:
    return {"job_hash": job_hash} if job_hash else {}


def _run(job_id: str | None) -> str | None:
    return None if job_id == NO_JOB else job_id


def _describe_size(sent: Sequence[SentMessages]) -> str:
    messages = count_of(sum(each.count for each in sent), "message")
    return f"{messages} with statistics, {format_bytes(sum(each.bytes for each in sent))}"
