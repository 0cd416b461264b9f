"""Choose the earlier densities for a summary image, and replace one that lists another woman's.

They are fixed when the summary is first offered to PACS, and count as shown from then on.
"""

from collections.abc import Collection

from agent.delivery.prior_studies import PatientStudy, are_of_one_patient, prior_studies
from agent.delivery.standing_result import is_still_valid
from agent.delivery.stores import DeliveryStores
from agent.delivery.withholding import is_withheld
from agent.home.job_kinds import JobKind
from birads.prior_density import MAX_LISTED_PRIORS, PriorDensities, PriorDensity
from birads.result import Result
from store.site.outbox import OutboxEntry


def priors_for_summary(site: DeliveryStores, entry: OutboxEntry, result: Result) -> PriorDensities:
    """Only a summary with a density lists any, since another may be a withdrawal."""
    if (fixed := site.listed_priors.of_entry(entry)) is not None:
        return fixed
    if not result.density:
        return PriorDensities()
    priors = [
        _prior_density(site, each)
        for each in prior_studies(site, entry.study_uid)
        # PACS may have corrected a restored study since the backup.
        if (each.label or each.result.status != "not_assessed")
        and not site.restored_studies.has(each.uid)
    ]
    return PriorDensities(tuple(priors[:MAX_LISTED_PRIORS]), len(priors))


def fix_priors(site: DeliveryStores, entry: OutboxEntry, priors: PriorDensities) -> None:
    site.listed_priors.fix(entry, priors)
    site.studies.mark_shown(*(each.study_uid for each in priors.listed if each.density))


def are_still_hers(site: DeliveryStores, entry: OutboxEntry, priors: PriorDensities) -> bool:
    """A newer result or label for a prior changes nothing, since a summary states its time."""
    return len(priors.listed) == min(priors.total, MAX_LISTED_PRIORS) and all(
        _is_hers(site, entry.study_uid, each) for each in priors.listed
    )


def replace_summary(site: DeliveryStores, entry: OutboxEntry) -> None:
    """Have a summary with a wrong prior followed by a new one, if PACS may have it."""
    if entry.may_have_arrived:
        site.outbox.mark_wrong_prior(entry)
        site.queue.put(JobKind.ASSESS, entry.study_uid)
    else:
        site.listed_priors.forget(entry)


def replace_summaries_with_wrong_priors(site: DeliveryStores, studies: Collection[str]) -> None:
    """Check the summaries that list these studies, whose patient or labels may have changed."""
    for entry in site.listed_priors.summaries_listing(studies):
        priors = site.listed_priors.of_entry(entry)
        if priors and not entry.has_wrong_prior:
            changed = [each for each in priors.listed if each.study_uid in studies]
            if not all(_is_hers(site, entry.study_uid, each) for each in changed):
                replace_summary(site, entry)


def _prior_density(site: DeliveryStores, study: PatientStudy) -> PriorDensity:
    result = study.result
    if is_withheld(site, result):
        return PriorDensity(study.uid, study.day, "withheld", 0, None, None, study.label)
    stated = result.status, result.revision, result.density, result.score
    return PriorDensity(study.uid, study.day, *stated, study.label)


def _is_hers(site: DeliveryStores, study: str, prior: PriorDensity) -> bool:
    uid = prior.study_uid
    if not are_of_one_patient(site.patients, study, uid):
        return False
    if prior.density:
        listed = [e for _, e in site.studies.revisions(uid) if e.revision == prior.revision]
        if not (listed and is_still_valid(site, listed[0])):
            return False
    joined = site.label_matches.study(uid) if prior.label else None
    return not (joined and prior.label in joined.labels.rejected_densities)
