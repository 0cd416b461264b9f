"""Link two identities of one patient."""

from agent.home.site import Site
from agent.workflows.kinds import ASSESS
from birads.errors import NotFoundError
from store.queue import Priority


def merge_patients(site: Site, retired: str, survivor: str, *, source: str) -> bool:
    """Take pseudonyms, and return whether they were two persons until now."""
    with site.db.transaction():
        is_news = site.patients.merge(retired, survivor, source)
        if is_news and site.patients.split(survivor):  # a feed also merges those without images
            site.audit.record("patients_merged", source=source)
            _assess_mixed(site, survivor)
        return is_news


def unmerge_patients(site: Site, one: str, other: str) -> None:
    with site.db.transaction():
        if not site.patients.unmerge(one, other):
            raise NotFoundError(
                "These two IDs were not merged with each other.", "Give the IDs of one merge."
            )
        site.audit.record("patients_unmerged")
        for patient in (one, other):
            _assess_mixed(site, patient)


def _assess_mixed(site: Site, patient: str) -> None:
    """Whether a study with two IDs can be assessed depends on the merge."""
    for study in site.patients.mixed_studies(patient):
        site.queue.put(ASSESS, study, Priority.LIVE)
