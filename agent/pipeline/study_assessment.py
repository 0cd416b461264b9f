"""Assess a stored study, and look up its current result."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from agent.delivery.enqueue import enqueue_result
from agent.delivery.study_age import is_old_study
from agent.home.job_kinds import JobKind
from agent.pipeline.assess import prepare_image, score_and_assess
from agent.pipeline.stores import PipelineStores
from agent.pipeline.unvalidated_sources import flag_unvalidated_sources
from birads.dates import parse_date
from birads.errors import DensaError
from birads.reasons import Reason
from birads.result import Result
from birads.transient_faults import TransientError
from inference.model import Model
from store.queue import Priority, QueuedJob

if TYPE_CHECKING:
    from inference.model_cache import ModelCache

log = logging.getLogger(__name__)

_RECHECK_SECONDS = 0.2


def serving_model(cache: "ModelCache") -> Model | Reason:
    """The promoted model, or why there is none. After a TransientError, store no result."""
    try:
        return cache.model() or Reason.NO_MODEL
    except TransientError:
        raise
    except DensaError as error:
        log.error("The promoted model cannot be loaded. %s", error)
        return Reason.MODEL_FAULT


def assess_stored_study(
    site: PipelineStores, is_receiving: Callable[[str], bool], job: QueuedJob
) -> None:
    """Assess a study and store its result. Wait while any of its images is still arriving."""
    uid = job.key
    is_arriving = is_receiving(uid) and not site.catalogue.is_complete(uid, with_synthetic=False)
    if is_arriving or site.spool.waiting(uid):
        site.queue.postpone(job, _RECHECK_SECONDS)
        return
    if (study := site.studies.get(uid)) is None:  # erased meanwhile
        return
    with site.db.snapshot():
        patient, contents = site.patients.of_study(uid), site.images.contents(uid)
    model = serving_model(site.model_cache)
    images = [prepare_image(each, model) for each in site.images.iter_decoded_images(uid)]
    result = score_and_assess(images, model, job.priority)
    result = flag_unvalidated_sources(
        site.settings, site.models, result, (image.header for image in images)
    )
    result = result.model_copy(update={"study_instance_uid": uid})
    with site.db.transaction():
        if not site.studies.get(uid) or site.images.contents(uid) != contents:
            site.queue.postpone(job, 0)  # it has changed meanwhile, or was erased
            return
        enqueue_result(site, site.studies.add_result(uid, result, patient), patient)
        if job.priority is Priority.LIVE and site.models.shadow.model_id():
            site.queue.put(JobKind.SHADOW, uid, Priority.BACKGROUND)
        if (
            job.priority is Priority.LIVE
            and result.model
            and not is_old_study(site.settings, study.study_date)
        ):
            site.queue.put(JobKind.OBSERVE_DRIFT, uid, Priority.BACKGROUND)
    site.result_count += 1


def current_result(site: PipelineStores, uid: str) -> Result | None:
    """Like `standing_result`, for someone who waits for it.

    The study goes to the front of the queue, and one that lacked a model or a picture that is
    there now is assessed again.
    """
    site.queue.raise_priority(JobKind.INGEST, uid)
    if site.queue.holds(JobKind.ASSESS, uid):
        site.queue.raise_priority(JobKind.ASSESS, uid)
    elif (latest := site.studies.latest_result(uid)) and (
        has_recovered_images(site, latest) or _has_model_become_available(site, latest)
    ):
        site.queue.put(JobKind.ASSESS, uid)
    return standing_result(site, uid)


def standing_result(site: PipelineStores, uid: str) -> Result | None:
    """The latest result, a pending one, or None for an unknown study. It changes nothing.

    An assessed study keeps its result until the next is stored, unless it may now be another
    patient's.
    """
    # Work passes from the spool to the queue to the results. Looking in that order finds it.
    arriving = site.spool.waiting(uid)
    queued = site.queue.holds(JobKind.ASSESS, uid)
    latest, study = site.studies.latest_result(uid), site.studies.get(uid)
    if study is None and not arriving:
        return None
    if latest and (not (arriving or queued) or _is_still_valid(site, latest, arriving)):
        return latest
    return Result(
        study_instance_uid=uid,
        accession_number=study.accession if study else arriving[0],
        study_date=parse_date(study.study_date) if study else None,
        revision=latest.revision if latest else 0,
        status="pending",
        detail="The study is still arriving, or waits to be assessed. Ask again in a moment.",
    )


def has_recovered_images(site: PipelineStores, result: Result) -> bool:
    """Whether the result calls an image unreadable that is not known to be damaged now."""
    missed = {each.sop_instance_uid for each in result.images if each.reason is Reason.UNREADABLE}
    return bool(missed and missed & site.catalogue.undamaged_uids(result.study_instance_uid or ""))


def _is_still_valid(site: PipelineStores, result: Result, arriving: list[str | None]) -> bool:
    uid = result.study_instance_uid or ""
    patient, present = site.patients.of_study(uid), site.images.contents(uid)
    return (
        result.status == "assessed"
        and patient is not None
        and site.studies.patient_of_result(uid, result.revision)
        in (None, *site.patients.identities(patient))
        and all(image.sop_instance_uid in present for image in result.images if image.used)
        and {*arriving} <= {None, *site.accessions.of_study(uid)}
    )


def lacked_model(result: Result) -> bool:
    return result.model is None and result.reason in (Reason.NO_MODEL, Reason.MODEL_FAULT)


def _has_model_become_available(site: PipelineStores, result: Result) -> bool:
    if lacked_model(result):
        with suppress(TransientError):
            return isinstance(serving_model(site.model_cache), Model)
    return False
