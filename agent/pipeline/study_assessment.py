"""Assess a stored study, and look up its current result."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from agent.delivery.enqueue import enqueue_result
from agent.delivery.standing_result import awaits_serving_model, standing_result
from agent.delivery.study_age import is_old_study
from agent.home.job_kinds import JobKind
from agent.pipeline.assess import prepare_image, score_and_assess
from agent.pipeline.forced_model import flag_forced_model
from agent.pipeline.stores import PipelineStores
from agent.pipeline.unvalidated_sources import flag_unvalidated_sources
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
    result = flag_forced_model(site.models, result).model_copy(update={"study_instance_uid": uid})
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


def has_recovered_images(site: PipelineStores, result: Result) -> bool:
    """Whether the result calls an image unreadable that is not known to be damaged now."""
    missed = {each.sop_instance_uid for each in result.images if each.reason is Reason.UNREADABLE}
    return bool(missed and missed & site.catalogue.undamaged_uids(result.study_instance_uid or ""))


def lacked_model(result: Result) -> bool:
    return result.model is None and result.reason in (Reason.NO_MODEL, Reason.MODEL_FAULT)


def _has_model_become_available(site: PipelineStores, result: Result) -> bool:
    if result.reason is Reason.MODEL_FAULT and lacked_model(result):
        with suppress(TransientError):
            return isinstance(serving_model(site.model_cache), Model)
    return awaits_serving_model(site, result)
