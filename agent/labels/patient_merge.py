"""Merge two IDs of one patient, and undo a merge."""

from itertools import product

from agent.delivery.recipient_identity import keep_surviving_id
from agent.delivery.summary_priors import replace_summaries_with_wrong_priors
from agent.home.job_kinds import JobKind
from agent.labels.stores import LabelStores
from agent.privacy.contributions import withdraw_from_jobs
from birads.errors import InputError, NotFoundError
from birads.header import PatientId
from birads.patient_matching import IdMatch, are_different_patients, is_placeholder_id
from store.queue import Priority


def merge_patients(site: LabelStores, *given: PatientId, source: str) -> bool:
    """Merge the first, retired ID into the surviving one. Return False if that was done before."""
    if any(is_placeholder_id(each.id) for each in given):
        raise InputError(
            "One of the IDs is a placeholder, which many patients may have.",
            "Correct her study in PACS, and send it again.",
        )
    with site.db.transaction():
        retired, survivor = site.patients.resolve(*given)
        for patient, pseudonym in zip(given, (retired, survivor), strict=True):
            site.patients.expect(patient, pseudonym)
        is_new = site.patients.merge(retired, survivor, source)
        if retired != survivor and not site.withdrawals.holds("erased", survivor):
            keep_surviving_id(site.settings, site.patients, site.identities, given[1], survivor)
        if is_new and site.patients.split(survivor):  # a feed also merges those without images
            site.audit.record("patients_merged", source=source)
            _reassess_mixed_studies(site, survivor)
            if site.withdrawals.holds("opted_out", survivor):
                withdraw_from_jobs(
                    site.eraser,
                    site.shared_state,
                    site.jobs_folder,
                    site.patients.identities(survivor),
                )
        return is_new


def demographics_conflict(site: LabelStores, one: str, other: str) -> bool:
    ones, others = (
        [each._replace(study_dates=()) for each in site.patients.evidence(patient)]
        for patient in (one, other)
    )
    return any(are_different_patients(*pair, IdMatch.UNDECIDED) for pair in product(ones, others))


def unmerge_patients(site: LabelStores, *given: PatientId) -> None:
    with site.db.transaction():
        one, other = site.patients.resolve(*given)
        if not site.patients.unmerge(*given):
            raise NotFoundError(
                "These two IDs were not merged with each other.", "Give the IDs of one merge."
            )
        site.audit.record("patients_unmerged")
        for patient in (one, other):
            _reassess_mixed_studies(site, patient)
            studies = site.worklist.of_patients(site.patients.identities(patient))
            replace_summaries_with_wrong_priors(site, studies)
            for each in site.patients.identities(patient):  # results went under the wrong ID
                for study in site.outbox.readdressed_studies(each):
                    site.queue.put(JobKind.ASSESS, study, Priority.LIVE)


def _reassess_mixed_studies(site: LabelStores, patient: str) -> None:
    """Whether a study with two IDs can be assessed depends on the merge."""
    for study in site.patients.mixed_studies(patient):
        site.queue.put(JobKind.ASSESS, study, Priority.LIVE)
