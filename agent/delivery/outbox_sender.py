"""Send what is due in the outbox to PACS or the RIS, and retry what fails.

A queue job names a study. `OutboxSender.deliver` runs it with a transport, which only builds and
sends the objects. The transport takes the entries from a `DeliveryAttempt`, and reports back to it.

A job with a failed entry raises. It then stays in the queue, which doubles the wait after each
failure (`JobQueue.retry`). The sender ends those waits once the peer answers again, or the
settings change.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from agent.delivery.hold_rules import hold_reason_before_sending, is_obsolete_withdrawal
from agent.delivery.outbox_kinds import OutboxKind, delivery_job_kind
from agent.delivery.reassessment import queue_reassessment
from agent.delivery.recipient_identity import identity_for_result, readdress_to_surviving_id
from agent.delivery.stores import DeliveryStores
from agent.delivery.summary_priors import (
    are_still_hers,
    fix_priors,
    priors_for_summary,
    replace_summary,
)
from agent.home.audit_events import RESULT_SENT
from agent.home.job_kinds import JobKind
from birads.errors import DensaError
from birads.header import PatientStudyAttributes
from birads.prior_density import PriorDensities
from birads.reasons import Reason
from birads.result import Result
from store.queue import JobQueue, QueuedJob
from store.site.hold_reasons import HoldReason
from store.site.outbox import OutboxEntry

_RECHECK_SECONDS = 0.5


@dataclass(frozen=True)
class OutgoingResult:
    """An entry that may be sent now: what it says, and the patient whom it is filed under."""

    entry: OutboxEntry
    result: Result
    identity: PatientStudyAttributes
    priors: PriorDensities


class Transport(Protocol):
    """Builds and sends the objects for one peer. Several threads use it, each for its own study."""

    @property
    def job_kind(self) -> JobKind: ...

    def send(self, attempt: "DeliveryAttempt") -> None: ...


class OutboxSender:
    """Runs the delivery jobs of one peer. Safe to share between threads."""

    def __init__(self, site: DeliveryStores, transport: Transport) -> None:
        self._site = site
        self._transport = transport
        self._outage = _PeerOutage(site.queue, transport.job_kind)
        self._settings = site.settings.results, site.settings.dicomweb

    def deliver(self, job: QueuedJob) -> None:
        """Send a study's due entries. If one fails, raise, so that the queue retries the job."""
        attempt = DeliveryAttempt(self._site, job, self._outage)
        self._transport.send(attempt)
        if attempt.error:
            raise attempt.error

    def retry_if_settings_changed(self) -> None:
        """Retry failed deliveries at once, since the change may have corrected their cause."""
        settings = self._site.settings.results, self._site.settings.dicomweb
        if settings != self._settings:
            self._settings = settings
            self._site.queue.retry_now(self._transport.job_kind)


class _PeerOutage:
    """Retries all failed jobs as soon as a peer that was down answers again."""

    def __init__(self, queue: JobQueue, job_kind: JobKind) -> None:
        self._queue = queue
        self._job_kind = job_kind
        self._was_down = True  # it may have been, before this process started

    def begin(self) -> None:
        self._was_down = True

    def end(self) -> None:
        if self._was_down:
            self._was_down = False
            self._queue.retry_now(self._job_kind)


class DeliveryAttempt:
    """One run of a delivery job. A transport changes the outbox only through this.

    It calls `take_due`, and for each entry `release`, `mark_sending` and a `record_` method.
    """

    def __init__(self, site: DeliveryStores, job: QueuedJob, outage: _PeerOutage) -> None:
        self._site = site
        self._job = job
        self._outage = outage
        self._priors: dict[OutboxEntry, PriorDensities] = {}
        self.error: DensaError | None = None
        """The latest refusal or failure."""

    def take_due(self) -> list[OutboxEntry]:
        """The study's due entries for this peer. While a later revision is coming, none is."""
        site, study = self._site, self._job.key
        if site.spool.waiting(study) or site.queue.holds(JobKind.ASSESS, study):
            self.postpone()
            return []
        return [
            entry
            for entry in site.outbox.entries(study)
            if entry.is_due and delivery_job_kind(entry.kind) == self._job.kind
        ]

    def postpone(self) -> None:
        """Run the job again shortly. This does not count as a failure."""
        self._site.queue.postpone(self._job, _RECHECK_SECONDS)

    def release(self, entry: OutboxEntry) -> OutgoingResult | None:
        """Return what to send. If the entry may no longer be sent, hold or supersede it instead."""
        site, result = self._site, self._result_of(entry)
        identity = identity_for_result(site, result, entry.patient)
        reason = hold_reason_before_sending(site, entry, result, identity)
        if reason is not HoldReason.SWITCHED_OFF and is_obsolete_withdrawal(site, entry):
            site.outbox.supersede(entry)
            return None
        if reason:
            site.outbox.hold(entry, reason)
            if reason is HoldReason.NO_PROMOTED_MODEL:
                queue_reassessment(site, [entry.study_uid])
            return None
        assert identity is not None
        identity = readdress_to_surviving_id(site, entry, identity)
        if entry.kind == OutboxKind.HL7_MESSAGE and not entry.accession:
            site.outbox.hold(entry, HoldReason.NO_ACCESSION)
            return None
        if entry.kind == OutboxKind.SECONDARY_CAPTURE:
            self._priors[entry] = priors_for_summary(site, entry, result)
        return OutgoingResult(entry, result, identity, self._priors.get(entry, PriorDensities()))

    def mark_sending(self, entry: OutboxEntry, sop_class: str) -> bool:
        """Call it when connected, just before sending. Send only if it returns True."""
        site, priors = self._site, self._priors.get(entry)
        with site.db.transaction():
            if priors and priors.listed and site.queue.holds(JobKind.ASSESS, entry.study_uid):
                # The study may have become another patient's since `take_due`, with her priors.
                self.postpone()
                return False
            if priors and not are_still_hers(site, entry, priors):
                replace_summary(site, entry)
                self.postpone()
                return False
            is_due = site.outbox.mark_sending(entry, sop_class)
            if priors and is_due:
                fix_priors(site, entry, priors)
            return is_due

    def record_sent(self, entry: OutboxEntry, to: str) -> None:
        """The peer has acknowledged the entry."""
        site = self._site
        study = site.studies.get(entry.study_uid)
        listed = self._priors.get(entry, PriorDensities()).listed
        priors = [found.reference for e in listed if (found := site.studies.get(e.study_uid))]
        with site.db.transaction():
            site.outbox.mark_sent(entry)
            if entry.is_withdrawal:  # another study of this order may have had a result there
                patient_ids = site.patients.identities(entry.patient or "")
                others = site.studies.with_accession(entry.accession or "")
                queue_reassessment(
                    site, [uid for uid in others if site.patients.of_study(uid) in patient_ids]
                )
            site.audit.record(
                RESULT_SENT,
                study=study and study.reference,
                revision=entry.revision,
                kind=entry.kind,
                to=to,
                **({"priors": priors} if priors else {}),
            )

    def record_refusal(self, entry: OutboxEntry, error: DensaError) -> None:
        """The peer has answered that it did not take the entry."""
        self._site.outbox.mark_refused(entry)
        self.record_failure([entry], error, is_peer_down=False)

    def record_failure(
        self, entries: Iterable[OutboxEntry], error: DensaError, *, is_peer_down: bool
    ) -> None:
        """The entries stay due. One that was being sent may have arrived."""
        self.error = error
        if is_peer_down:
            self._outage.begin()
        for entry in entries:
            self._site.outbox.record_error(entry, str(error))

    def record_peer_working(self) -> None:
        """If the peer was down, the other studies' failed jobs are now retried at once."""
        self._outage.end()

    def _result_of(self, entry: OutboxEntry) -> Result:
        result = self._site.studies.result(entry.study_uid, entry.revision)
        if entry.is_withdrawal:
            result = _withdrawal_of(result)
        if entry.kind == OutboxKind.HL7_MESSAGE:
            result = result.model_copy(update={"accession_number": entry.accession})
        return result


def _withdrawal_of(result: Result) -> Result:
    """A withdrawal says nothing of the images, which are another patient's."""
    reason = result.reason if result.reason is Reason.PATIENT_MISMATCH else Reason.REASSIGNED
    return Result(
        **result.model_dump(include={"study_instance_uid", "revision"}),
        status="not_assessed",
        reason=reason,
        detail=reason.sentence,
    )
