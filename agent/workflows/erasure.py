"""A patient's wishes: to be erased, or to be left out of research."""

import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from agent.home.site import Site
from agent.workflows.kinds import ASSESS, SCRUB_DUE, WITHDRAWN
from birads.errors import NotFoundError
from birads.header import Patient
from birads.split import Split
from federation.shelf import Shelf
from store.site.removal import Holdings


@dataclass(frozen=True)
class Erasure:
    """``models`` have learnt from her, or were calibrated with her, or come from one that has.
    ``jobs`` have used her so, whether or not their model came to this site."""

    identities: int
    studies: int
    images: int
    labels: int
    results: int
    models: list[str]
    jobs: list[str]


def identities_of(site: Site, given: Patient) -> list[str]:
    """Her pseudonyms. An ID without images is also taken under whichever issuer may come."""
    (own,) = site.patients.resolve(given)
    bare = site.withdrawals.bare(given.id)
    is_open = not site.patients.is_known(own) and not site.patients.is_known(bare)
    is_open = is_open and given.issuer not in filter(None, site.patients.issuers())
    return [*dict.fromkeys(site.patients.identities(own) + [bare] * is_open)]


def identities_by_accession(site: Site, accession: str) -> list[str]:
    studies = site.studies.with_accession(accession.strip())
    persons = {site.patients.of_study(uid) for uid in studies}
    found = {frozenset(site.patients.identities(each)) for each in persons if each}
    if len(found) != 1 or None in persons:
        raise NotFoundError(
            "That accession number is not of exactly one stored patient.", "Give her ID instead."
        )
    return sorted(found.pop())


def survey(site: Site, patients: Collection[str]) -> Erasure:
    return _account(site, patients, site.removal.holdings(patients))


def erase(site: Site, persons: Sequence[Collection[str]], by: str) -> list[Erasure]:
    erasures = []
    for patients in persons:
        holdings = site.removal.holdings(patients)
        erasures.append(found := _account(site, patients, holdings))
        with site.db.transaction():
            site.withdrawals.note("erase", patients, map(site.withdrawals.name, holdings.names))
            site.audit.record("patient_erased", by=by, **vars(found))
            site.facts.set(SCRUB_DUE, secrets.token_hex(8))
        _remove(site, patients)
    _clear_spool(site)
    _scrub(site)
    return erasures


def enforce(site: Site) -> int:
    """Erase whoever should be gone and is not: after a crash, a restore, or a later merge.

    Return how many IDs that were.
    """
    if any(wish.action == "erase" for wish in site.withdrawals.catch_up()):
        site.facts.set(SCRUB_DUE, secrets.token_hex(8))
        site.removal.remove_labels(site.withdrawals.admits)
        _clear_spool(site)
    if left := site.removal.remains(site.withdrawals.patients("erased")):
        persons = {frozenset(site.patients.identities(each)) for each in left}
        erase(site, list(persons), "an earlier erasure")
    _scrub(site)
    return len(left)


def readmit(site: Site, given: Patient, by: str) -> None:
    """Take her images and labels again. What was erased stays erased."""
    patients = [each for each in _spellings(site, given) if site.withdrawals.holds("erased", each)]
    if not patients:
        raise NotFoundError("No patient with this ID was erased.", "Check the ID.")
    with site.db.transaction():
        site.withdrawals.note("readmit", patients, site.withdrawals.names_of(patients))
        site.audit.record("patient_readmitted", by=by)


def opt_out(site: Site, patients: Collection[str], by: str) -> Erasure:
    """Return what is stored of her, all of which stays."""
    holdings = site.removal.holdings(patients)
    with site.db.transaction():
        site.withdrawals.note("opt_out", patients)
        site.audit.record("patient_opted_out", by=by)
    _leave_jobs(site, holdings)
    return _account(site, patients, holdings)


def opt_in(site: Site, given: Patient, by: str) -> None:
    patients = [e for e in _spellings(site, given) if site.withdrawals.holds("opted_out", e)]
    if not patients:
        raise NotFoundError("No patient with this ID has opted out.", "Check the ID.")
    with site.db.transaction():
        site.withdrawals.note("opt_in", patients)
        site.audit.record("patient_opted_in", by=by)


def _spellings(site: Site, given: Patient) -> set[str]:
    """Once her images are gone, nothing says which issuer they had."""
    issuers = [given.issuer] if given.issuer else ["", *site.patients.issuers()]
    own = {site.withdrawals.bare(given.id), *site.patients.resolve(given)}
    own |= {site.patients.pseudonym(issuer, given.id) for issuer in issuers}
    return {each for patient in own for each in site.patients.identities(patient)}


def _remove(site: Site, patients: Collection[str]) -> None:
    _leave_jobs(site, site.removal.holdings(patients))
    for uid in site.removal.remove_patients(patients):
        site.queue.put(ASSESS, uid)


def _leave_jobs(site: Site, holdings: Holdings) -> None:
    """The daemon ends a trainer that may hold her inputs, and so deletes its files."""
    for job in holdings.jobs:
        Shelf(site.shelf).forget_predictions(job)
    if holdings.jobs:
        site.facts.set(WITHDRAWN, secrets.token_hex(8))


def _clear_spool(site: Site) -> None:
    from dicom_bridge.read import open_file

    for path in list(site.spool.folder.iterdir()):
        header = open_file(path).header
        studies = [arrival.study_uid for arrival in site.spool.of_job(path.name).values()]
        is_hers = header and site.withdrawals.blocks(header)
        if is_hers or (header is None and any(map(site.withdrawals.blocks_study, studies))):
            site.spool.remove(path.name)
    site.spool.drop_empty_jobs()


def _scrub(site: Site) -> None:
    if due := site.facts.get(SCRUB_DUE):
        site.db.scrub()
        with site.db.transaction():
            if site.facts.get(SCRUB_DUE) == due:
                site.facts.set(SCRUB_DUE, None)


def _account(site: Site, patients: Collection[str], holdings: Holdings) -> Erasure:
    """A calibration is noted under its model's id, in place of a job's."""
    used = {job for job, split in holdings.jobs.items() if split != Split.TEST}
    models: list[str] = []
    for entry in site.models.entries():
        if {entry.job, entry.id} & used or entry.parent in models:
            models.append(entry.id)
    return Erasure(
        identities=sum(map(site.patients.is_known, patients)),
        studies=len(holdings.studies),
        images=holdings.images,
        labels=holdings.labels,
        results=holdings.results,
        models=models,
        jobs=sorted(used - {*models}),
    )
