"""Erase a patient, and keep her erased."""

import secrets
import shutil
import time
from collections.abc import Collection, Iterator, Sequence

from agent.home.job_kinds import JobKind
from agent.home.state_keys import SCRUB_DUE, WAL_TRUNCATION_DUE
from agent.privacy.contributions import (
    PatientDataSummary,
    summarise_patient_data,
    withdraw_from_jobs,
)
from agent.privacy.patient_lookup import pseudonyms_under_any_issuer
from agent.privacy.stores import PrivacyStores
from birads.decoded_image import DecodedImage
from birads.errors import NotFoundError
from birads.header import PatientId
from birads.label import accession_key
from store.database import Database, Row
from store.site.citations import Citations
from store.site.shared_state import SharedState, StateKey

_WORK_SECONDS = 0.2
_PAUSE_SECONDS = 0.15  # a waiting writer asks for the lock every 0.1 s


def erase_patients(
    site: PrivacyStores, persons: Sequence[Collection[str]], by: str
) -> list[PatientDataSummary]:
    """`scrub_database` finishes the erasure."""
    shutil.rmtree(site.uploads_folder, ignore_errors=True)  # any uploaded export may name them
    erasures = []
    for patients in _with_pauses(persons):
        erasures.append(
            found := summarise_patient_data(site.eraser, site.models, site.patients, patients)
        )
        names = [*map(site.withdrawals.name, site.eraser.stored_data(patients).names)]
        names += filter(site.patients.is_known, patients)
        images = site.eraser.images_of(patients)
        citations = Citations(site.db, images)
        for image in images:
            names += site.withdrawals.image_names(image)
            earlier_patients = {row["patient"] for row in citations.results_citing(image)}
            for other in earlier_patients - {*patients, None}:
                names.append(site.withdrawals.misfiled(image["sop_uid"], other))
        with site.db.transaction():
            site.withdrawals.note("erase", patients, names)
            site.audit.record("patient_erased", by=by, **vars(found))
        with site.db.transaction():
            withdraw_from_jobs(site.eraser, site.shared_state, site.jobs_folder, patients)
            for uid in site.eraser.remove_patients(patients, citations):
                site.queue.put(JobKind.ASSESS, uid)
            site.shared_state.set(SCRUB_DUE, secrets.token_hex(8))
    _erase_from_spool(site)
    return erasures


def erase_misfiled_images(site: PrivacyStores, decoded: DecodedImage) -> None:
    """An erased patient's image has arrived. Erase the copy that is filed under someone else."""
    header, withdrawals = decoded.header, site.withdrawals
    assert header is not None
    if not (withdrawals.is_erased(header) and (images := site.images.replaced_by(decoded))):
        return
    numbers = filter(
        None, [header.study_instance_uid, accession_key(header.accession_number or "")]
    )
    names = [*map(withdrawals.name, numbers)]
    for image in images:
        names += withdrawals.image_names(image)
        names += [withdrawals.misfiled(image["sop_uid"], image["patient"])]
    withdrawals.note("erase", [site.patients.of_header(header)], names)
    citations = Citations(site.db, images)
    with site.db.transaction():
        _erase_images(site, images, citations)
        for study in {image["study_uid"] for image in images}:
            site.restored_studies.confirm(study)
        site.images.mark_mismatched(header.study_instance_uid)


def apply_pending_withdrawals(site: PrivacyStores) -> int:
    """Apply the erasures and opt-outs that a crash, a restore or a later merge has left undone.

    Return how many IDs were erased.
    """
    requests = site.withdrawals.catch_up()
    for patient in {
        each for request in requests if request.action == "opt_out" for each in request.patients
    }:
        withdraw_from_jobs(
            site.eraser, site.shared_state, site.jobs_folder, site.patients.identities(patient)
        )
    if left := site.eraser.remains(site.withdrawals.patients("erased")):
        persons = {frozenset(site.patients.identities(each)) for each in left}
        erase_patients(site, list(persons), "an earlier erasure")
    if erasures := [request for request in requests if request.action == "erase"]:
        # This database is from before these erasures, and may have her images under another ID.
        names = {
            *filter(site.withdrawals.has_blocked_token, (n for e in erasures for n in e.names))
        }
        hers = [e for e in site.eraser.all_images() if names & {*site.withdrawals.image_names(e)}]
        _erase_images(site, hers, Citations(site.db, hers))
        site.eraser.remove_labels(site.withdrawals.admits)
        _erase_from_spool(site, names)
    if site.eraser.has_emptied():
        with site.db.transaction():
            if site.eraser.remove_emptied_studies(site.outbox.unsendable_withdrawals()):
                site.shared_state.set(SCRUB_DUE, secrets.token_hex(8))
    return len(left)


def scrub_database(db: Database, shared_state: SharedState) -> str | None:
    """Leave no copy of what was erased in the database's files, or say why that has to wait."""
    if not _due_scrubs(shared_state):
        return None
    with db.scrub_lock():
        if obstacle := scrub_blocker(db, shared_state):
            return obstacle
        if due := _due_scrubs(shared_state):  # unless another process has just done it
            db.scrub()
            for key, token in due.items():
                _clear_due_flag(db, shared_state, key, token)
    return None


def scrub_blocker(db: Database, shared_state: SharedState) -> str | None:
    """Return why a scrub that is due cannot run, or None."""
    if lacking := _due_scrubs(shared_state) and db.missing_bytes_for_scrub():
        return (
            "An erasure is not finished: overwriting the deleted data needs "
            f"{lacking / 1e6:,.0f} MB more on the disk."
        )
    return None


def readmit_patient(site: PrivacyStores, given: PatientId, by: str) -> None:
    """Accept her images and labels again. What was erased stays erased."""
    patients = [
        e
        for e in pseudonyms_under_any_issuer(site.patients, site.withdrawals, given)
        if site.withdrawals.holds("erased", e)
    ]
    if not patients:
        raise NotFoundError("No patient with this ID was erased.", "Check the ID.")
    with site.db.transaction():
        site.withdrawals.note("readmit", patients, site.withdrawals.names_of(patients))
        site.audit.record("patient_readmitted", by=by)


def _with_pauses(persons: Sequence[Collection[str]]) -> Iterator[Collection[str]]:
    """SQLite's lock has no queue, so one transaction after another would keep other writers out."""
    resumed_at = time.monotonic()
    for patients in persons:
        if time.monotonic() > resumed_at + _WORK_SECONDS:
            time.sleep(_PAUSE_SECONDS)
            resumed_at = time.monotonic()
        yield patients


def _due_scrubs(shared_state: SharedState) -> dict[StateKey[str], str]:
    """The rows of a discarded image may have left copies too, and not only in the WAL."""
    keys = (SCRUB_DUE, WAL_TRUNCATION_DUE)
    return {key: token for key in keys if (token := shared_state.get(key))}


def _clear_due_flag(db: Database, shared_state: SharedState, key: StateKey[str], due: str) -> None:
    """Clear the flag, unless it was set again meanwhile."""
    with db.transaction():
        if shared_state.get(key) == due:
            shared_state.set(key, None)


def _erase_images(site: PrivacyStores, images: Sequence[Row], citations: Citations) -> None:
    with site.db.transaction():
        withdraw_from_jobs(
            site.eraser, site.shared_state, site.jobs_folder, {each["patient"] for each in images}
        )
        for uid in site.eraser.erase_images(images, citations):
            # More corrected images may follow, so wait for the quiet time.
            site.queue.put(JobKind.ASSESS, uid, delay=site.settings.dicom.quiet_seconds)
        if images:
            site.audit.record("images_erased", images=len(images))
        site.shared_state.set(SCRUB_DUE, secrets.token_hex(8))


def _erase_from_spool(site: PrivacyStores, names: Collection[str] = ()) -> None:
    """Remove erased patients' objects. A correction stays, so that ingest erases its original."""
    from dicom_bridge.read import read_and_check_header

    for path in list(site.spool.folder.iterdir()):
        studies = [arrival.study_uid for arrival in site.spool.of_job(path.name).values()]
        header = read_and_check_header(path).header
        is_named = header and site.withdrawals.image_name(header.sop_instance_uid) in names
        corrects = header and site.images.may_correct(header)
        if (is_named or site.withdrawals.blocks_object(header, studies)) and not corrects:
            site.spool.remove(path.name)
    site.spool.drop_empty_jobs()
