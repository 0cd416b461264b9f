"""Store a decoded image, and decide when its study is complete."""

from functools import partial

from agent.delivery.patient_names import store_identity_if_needed
from agent.home.job_kinds import JobKind
from agent.pipeline.stores import PipelineStores
from agent.privacy.erasure import erase_misfiled_images
from birads.decoded_image import DecodedImage
from birads.slices import may_be_slice
from store.queue import Priority
from store.site.spool import Arrival

_SECONDS_FOR_TRUE_2D = 5
_QUIET_TIMES_FOR_NEXT_SLICE = 5


def store_image(
    site: PipelineStores,
    decoded: DecodedImage,
    priority: Priority,
    arrival: Arrival,
    spooled_as: str = "",
) -> bool:
    """Return whether the image was new or changed.

    If its patient is erased between the check and the write, `apply_pending_withdrawals` erases it.
    """
    assert decoded.header is not None
    if site.withdrawals.blocks(decoded.header):
        erase_misfiled_images(site, decoded)
        site.audit.record("image_blocked", sender=arrival.sender)
        return False
    site.withdrawals.inherit_opt_out(decoded.header)
    study = decoded.header.study_instance_uid
    schedule = partial(schedule_assessment, site, priority)
    is_restored = site.restored_studies.has_object(spooled_as)

    def on_change(changed: str) -> None:
        if is_restored:
            site.restored_studies.add(changed)
        schedule(changed)

    store_identity_if_needed(site, decoded, schedule, is_pushed=not arrival.fetched)
    is_changed = site.images.add(decoded, on_change, arrival)
    if not (is_restored or decoded.reason) and site.restored_studies.has(study):
        with site.db.transaction():
            site.restored_studies.confirm(study)
            schedule(study)
    if decoded.age and not decoded.reason and site.settings.labels.subgroups:
        site.studies.keep_age(study, decoded.age)
    return is_changed


def schedule_assessment(site: PipelineStores, priority: Priority, study: str) -> None:
    """Queue the assessment: at once if the study is complete, or else after the quiet time."""
    site.queue.put(JobKind.ASSESS, study, priority, _seconds_to_wait(site, study))


def _seconds_to_wait(site: PipelineStores, study: str) -> float:
    """True 2D views may follow synthetic ones, and a second slice may follow the first."""
    if site.catalogue.is_complete(study, with_synthetic=False):
        return 0
    quiet = site.settings.dicom.quiet_seconds
    if any(map(may_be_slice, site.catalogue.usable_acquisitions(study))):
        return _QUIET_TIMES_FOR_NEXT_SLICE * quiet
    return min(quiet, _SECONDS_FOR_TRUE_2D) if site.catalogue.is_complete(study) else quiet
