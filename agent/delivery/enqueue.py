"""Enter a study's new result in the outbox, and withdraw it from where it no longer belongs."""

import hashlib
import json

from agent.delivery.hold_rules import hold_reason_for_new_result, hold_reason_for_withdrawal
from agent.delivery.outbox_kinds import OutboxKind, delivery_job_kind, enabled_sop_classes
from agent.delivery.stores import DeliveryStores
from agent.delivery.summary_priors import replace_summaries_with_wrong_priors
from birads.result import Result
from store.site.hold_reasons import HoldReason
from store.site.outbox import WITHDRAWAL, DeliveryState, OutboxEntry


def enqueue_result(site: DeliveryStores, result: Result, patient: str | None) -> None:
    """Enter a study's latest result in the outbox. Call it in the transaction that stores it.

    ``patient`` is None unless the study's images are of exactly one patient.
    """
    study = result.study_instance_uid
    assert study is not None
    patient_ids = site.patients.identities(patient) if patient else []
    _check_summaries_with_priors(site, study, patient_ids)
    orders = site.accessions.of_study(study) if patient else []
    due = [entry for entry in site.outbox.entries(study) if entry.is_due]
    for entry in due:
        is_hers = entry.patient in patient_ids and entry.accession in (None, *orders)
        # A result is obsolete if it goes to someone else, and a withdrawal if it goes to her.
        if entry.revision < result.revision or (patient and is_hers == entry.is_withdrawal):
            site.outbox.supersede(entry)
    entries = site.outbox.entries(study)
    arrived = [entry for entry in entries if entry.may_have_arrived]
    # If the study no longer has one patient, this result goes where the previous one went.
    addressee = patient or next(
        (entry.patient for entry in reversed(arrived) if not entry.is_withdrawal), None
    )
    hold_reason = hold_reason_for_new_result(
        site, result, addressee, was_delivered=bool(arrived), was_due=bool(due)
    )
    fingerprint = _result_fingerprint(site, result, addressee)
    sop_classes = enabled_sop_classes(site.settings.results)

    def add_entry(
        kind: str,
        to: str | None,
        order: str | None,
        fingerprint: str,
        hold_reason: HoldReason | None,
    ) -> None:
        earlier = [each for each in entries if (each.kind, each.accession) == (kind, order)]
        ids, last = site.patients.identities(to or ""), site.outbox.last_sent_to(order)
        if last and last.study_uid != study and last.patient in ids and fingerprint != WITHDRAWAL:
            # Another study of hers has since overwritten what this one sent to the order.
            earlier = [each for each in earlier if each.state is not DeliveryState.SENT]
        if not _needs_new_entry(earlier, result.revision, fingerprint, hold_reason, ids):
            return
        site.outbox.add(
            study,
            result.revision,
            kind=kind,
            sop_class=sop_classes[kind],
            patient=to,
            accession=order,
            fingerprint=fingerprint,
            hold_reason=hold_reason,
        )
        if not hold_reason:
            site.queue.put(delivery_job_kind(kind), study)

    for kind in sop_classes:
        if kind != OutboxKind.HL7_MESSAGE:
            add_entry(kind, addressee, None, fingerprint, hold_reason)
    if OutboxKind.HL7_MESSAGE not in sop_classes:
        return
    filed_under = {each.accession: each.patient for each in arrived if each.accession}
    for order, to in filed_under.items():
        if to and not (order in orders and to in patient_ids):
            reason = hold_reason_for_withdrawal(site, study, to)
            add_entry(OutboxKind.HL7_MESSAGE, to, order, WITHDRAWAL, reason)
    for order in orders:
        add_entry(OutboxKind.HL7_MESSAGE, patient, order, fingerprint, hold_reason)
    if not orders and (patient or (hold_reason and not filed_under)):
        # This entry is never sent. It lets `densa trace` show why.
        add_entry(OutboxKind.HL7_MESSAGE, patient, None, fingerprint, hold_reason)


def _check_summaries_with_priors(site: DeliveryStores, study: str, patient_ids: list[str]) -> None:
    """The study may now be another patient's, and so may the label of one with its number.

    It may also show that two women have its ID, which puts the other studies of that ID in doubt.
    """
    numbers = site.accessions.of_study(study)
    others = (uid for number in numbers for uid in site.studies.with_accession(number))
    with_same_id = site.worklist.of_patients(patient_ids)
    replace_summaries_with_wrong_priors(site, {study, *others, *with_same_id})


def _needs_new_entry(
    entries: list[OutboxEntry],
    revision: int,
    fingerprint: str,
    hold_reason: HoldReason | None,
    addressee_ids: list[str],
) -> bool:
    """False if this revision has its entry already, or the recipient has the same content."""
    alike = [each for each in entries if each.is_withdrawal == (fingerprint == WITHDRAWAL)]
    last = alike[-1] if alike else None
    if (
        last
        and last.revision == revision
        and (last.is_due or (hold_reason and last.hold_reason is hold_reason))
    ):
        return False
    arrived = next((entry for entry in reversed(entries) if entry.may_have_arrived), None)
    is_delivered = (
        arrived is not None
        and arrived.state is DeliveryState.SENT
        and arrived.patient in addressee_ids
        and arrived.fingerprint == fingerprint
    )
    return not is_delivered


def _result_fingerprint(site: DeliveryStores, result: Result, patient: str | None) -> str:
    """Hash what a reader would see, so that an unchanged result is not sent again."""
    study = result.study_instance_uid or ""
    contents = site.images.contents(study)
    content = [
        patient,
        result.accession_number,
        result.reason,
        result.density,
        result.notice,
        {side: breast.density for side, breast in (result.breasts or {}).items()},
        [contents.get(image.sop_instance_uid) for image in result.images if image.used],
        # Without an ID, her name is all that says whose result it is.
        *sorted(e.text for e in site.patients.evidence(patient or "", study) if not e.number),
    ]
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
