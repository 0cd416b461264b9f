"""A stored study's latest result, or a pending one while the next is to come."""

from agent.delivery.stores import DeliveryStores
from agent.home.job_kinds import JobKind
from birads.dates import parse_date
from birads.reasons import Reason
from birads.result import Result


def standing_result(site: DeliveryStores, uid: str) -> Result | None:
    """None for an unknown study. Nothing is queued, withheld or marked as shown.

    An assessed study keeps its result until the next is stored, unless it may now be another
    patient's.
    """
    # Work passes from the spool to the queue to the results. Looking in that order finds it.
    arriving = site.spool.waiting(uid)
    queued = site.queue.holds(JobKind.ASSESS, uid)
    latest, study = site.studies.latest_result(uid), site.studies.get(uid)
    if study is None and not arriving:
        return None
    if latest and not (arriving or queued or awaits_serving_model(site, latest)):
        return latest
    if latest and is_still_valid(site, latest) and _has_no_new_order(site, uid, arriving):
        return latest
    return Result(
        study_instance_uid=uid,
        accession_number=study.accession if study else arriving[0],
        study_date=parse_date(study.study_date) if study else None,
        revision=latest.revision if latest else 0,
        status="pending",
        detail="The study is still arriving, or waits to be assessed. Ask again in a moment.",
    )


def awaits_serving_model(site: DeliveryStores, result: Result) -> bool:
    """Whether the result says that there is no model, although one has been promoted since."""
    return result.reason is Reason.NO_MODEL and site.models.serving_id() is not None


def is_still_valid(site: DeliveryStores, result: Result) -> bool:
    """Whether it has a density, and its study still has the same patient and the images used."""
    uid = result.study_instance_uid or ""
    patient, present = site.patients.of_study(uid), site.images.contents(uid)
    return (
        result.status == "assessed"
        and patient is not None
        and site.studies.patient_of_result(uid, result.revision)
        in (None, *site.patients.identities(patient))
        and all(image.sop_instance_uid in present for image in result.images if image.used)
    )


def _has_no_new_order(site: DeliveryStores, uid: str, arriving: list[str | None]) -> bool:
    return {*arriving} <= {None, *site.accessions.of_study(uid)}
