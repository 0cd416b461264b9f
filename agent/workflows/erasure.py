"""Erase a patient, and keep her erased."""

import secrets
from collections.abc import Collection, Sequence

from agent.home.site import Site
from agent.workflows.contributions import Contribution, leave_jobs, survey
from agent.workflows.kinds import ASSESS, LOG_DUE, SCRUB_DUE
from agent.workflows.persons import spellings_of
from birads.errors import NotFoundError
from birads.header import Patient


def erase(site: Site, persons: Sequence[Collection[str]], by: str) -> list[Contribution]:
    """`scrub` finishes it."""
    erasures = []
    for patients in persons:
        erasures.append(found := survey(site, patients))
        names = [*map(site.withdrawals.name, site.removal.holdings(patients).names)]
        names += filter(site.patients.is_known, patients)
        with site.db.transaction():
            site.withdrawals.note("erase", patients, names)
            site.audit.record("patient_erased", by=by, **vars(found))
        with site.db.transaction():
            leave_jobs(site, patients)
            for uid in site.removal.remove_patients(patients):
                site.queue.put(ASSESS, uid)
            site.facts.set(SCRUB_DUE, secrets.token_hex(8))
    _clear_spool(site)
    return erasures


def enforce(site: Site) -> int:
    """Apply the wishes that a crash, a restore or a later merge has left undone.

    Return how many IDs were erased.
    """
    wishes = site.withdrawals.catch_up()
    for patient in {each for wish in wishes if wish.action == "opt_out" for each in wish.patients}:
        leave_jobs(site, site.patients.identities(patient))
    if any(wish.action == "erase" for wish in wishes):
        with site.db.transaction():
            site.removal.remove_labels(site.withdrawals.admits)
            site.facts.set(SCRUB_DUE, secrets.token_hex(8))
        _clear_spool(site)
    if left := site.removal.remains(site.withdrawals.patients("erased")):
        persons = {frozenset(site.patients.identities(each)) for each in left}
        erase(site, list(persons), "an earlier erasure")
    return len(left)


def scrub(site: Site) -> str | None:
    """Leave no copy of what was erased in the database's files, or say why that has to wait."""
    if due := site.facts.get(SCRUB_DUE):
        if obstacle := why_unscrubbed(site):
            return obstacle
        site.db.scrub()
        _settle(site, SCRUB_DUE, due)
    if due := site.facts.get(LOG_DUE):
        site.db.empty_log()
        _settle(site, LOG_DUE, due)
    return None


def why_unscrubbed(site: Site) -> str | None:
    """What holds up a scrub that is due, if anything does."""
    if lacking := site.facts.get(SCRUB_DUE) and site.db.lacks_for_scrub():
        return (
            "An erasure is not finished: writing the database anew needs "
            f"{lacking / 1e6:,.0f} MB more on the disk."
        )
    return None


def readmit(site: Site, given: Patient, by: str) -> None:
    """Take her images and labels again. What was erased stays erased."""
    patients = [e for e in spellings_of(site, given) if site.withdrawals.holds("erased", e)]
    if not patients:
        raise NotFoundError("No patient with this ID was erased.", "Check the ID.")
    with site.db.transaction():
        site.withdrawals.note("readmit", patients, site.withdrawals.names_of(patients))
        site.audit.record("patient_readmitted", by=by)


def _settle(site: Site, fact: str, due: str) -> None:
    """Unless it has become due again meanwhile."""
    with site.db.transaction():
        if site.facts.get(fact) == due:
            site.facts.set(fact, None)


def _clear_spool(site: Site) -> None:
    from dicom_bridge.read import open_file

    for path in list(site.spool.folder.iterdir()):
        studies = [arrival.study_uid for arrival in site.spool.of_job(path.name).values()]
        if site.withdrawals.blocks_object(open_file(path).header, studies):
            site.spool.remove(path.name)
    site.spool.drop_empty_jobs()
