"""Send what the outbox holds to PACS."""

from datetime import datetime

from pydicom.dataset import Dataset

from agent.home.site import Site
from agent.workflows.kinds import ASSESS, DELIVER, DEVICE_UID, REPORT, RESULT_SENT
from agent.workflows.posting import (
    NO_IDENTITY,
    NO_PROMOTED_MODEL,
    SWITCHED_OFF,
    assess_again,
    wanted_classes,
)
from agent.workflows.routes import route_to
from birads.errors import DensaError
from dicom_bridge.connection import NoContextError
from dicom_bridge.results.document import Document, Instance, Replaced
from dicom_bridge.sender import NotStoredError, Sender, sending
from store.queue import Job
from store.site.outbox import Entry, State, new_uid

_RECHECK_SECONDS = 0.5


class Courier:
    """For one thread. A job that fails stays queued, and backs off."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._was_down = True
        self._settings = site.live_settings.results

    def notice_settings(self) -> None:
        """A corrected setting is tried at once."""
        settings = self._site.live_settings.results
        if settings != self._settings:
            self._settings = settings
            self._site.queue.retry_now(DELIVER)

    def deliver(self, job: Job) -> None:
        site = self._site
        if site.spool.waiting(job.key) or site.queue.holds(ASSESS, job.key):
            site.queue.postpone(job, _RECHECK_SECONDS)  # a later revision is coming
            return
        objects = _prepare(site, job.key)
        if not objects:
            return
        try:
            refusal = self._send(objects)
        except DensaError as error:
            self._was_down |= not isinstance(error, NoContextError)
            for entry in objects:
                site.outbox.explain(entry, str(error))
            raise
        if refusal:
            raise refusal
        if self._was_down:
            self._was_down = False
            site.queue.retry_now(DELIVER)

    def _send(self, objects: dict[Entry, Dataset]) -> NotStoredError | None:
        site, settings, refusal = self._site, self._site.live_settings.results, None
        route = route_to(site, settings.pacs or "", settings.tls)
        with sending(route, (each.SOPClassUID for each in objects.values())) as sender:
            for entry, dataset in objects.items():
                refusal = _offer(site, sender, entry, dataset, str(route.to)) or refusal
        return refusal


def _offer(
    site: Site, sender: Sender, entry: Entry, dataset: Dataset, to: str
) -> NotStoredError | None:
    if not site.outbox.begin(entry, dataset.SOPClassUID):
        return None
    try:
        sender.store(dataset)
    except NotStoredError as error:
        site.outbox.refused(entry)
        site.outbox.explain(entry, str(error))
        return error
    study = site.studies.get(entry.study_uid)
    with site.db.transaction():
        site.outbox.sent(entry)
        site.audit.record(
            RESULT_SENT,
            study=study and study.reference,
            revision=entry.revision,
            kind=entry.kind,
            to=to,
        )
    return None


def _prepare(site: Site, study: str) -> dict[Entry, Dataset]:
    """Write the objects that are due, and hold those that may no longer go."""
    entries, objects = site.outbox.entries(study), {}
    for entry in (each for each in entries if each.is_due):
        document = _document(site, entry, entries)
        if isinstance(document, str):
            site.outbox.give_up(entry, State.HELD, document)
            if document == NO_PROMOTED_MODEL:
                assess_again(site, [study])
        elif entry.kind == REPORT:
            from dicom_bridge.results.report import write_report  # highdicom is slow to import

            objects[entry] = write_report(document)
        else:
            from dicom_bridge.results.summary import write_summary

            objects[entry] = write_summary(document)
    return objects


def _document(site: Site, entry: Entry, entries: list[Entry]) -> Document | str:
    """What an entry is to say, or why it is held."""
    results = {result.revision: result for _, result in site.studies.revisions(entry.study_uid)}
    result, identity = results[entry.revision], site.identities.get(entry.study_uid, entry.patient)
    sop_class = wanted_classes(site.live_settings.results).get(entry.kind)
    if sop_class is None:
        return SWITCHED_OFF
    if not (result.model and site.models.was_promoted(result.model.id)):
        return NO_PROMOTED_MODEL
    if identity is None:
        return NO_IDENTITY
    if site.facts.get(DEVICE_UID) is None:
        site.facts.set(DEVICE_UID, new_uid())
    earlier = [each for each in entries if each.may_have_arrived and each.revision < entry.revision]
    if entry.may_have_arrived:  # an object that is offered again must be the same object
        sop_class = entry.sop_class
    return Document(
        result=result,
        identity=identity,
        images=site.images.readings(entry.study_uid),
        instance=Instance(sop_class, entry.series_uid, entry.sop_uid),
        made_at=datetime.fromisoformat(entry.created_at).astimezone(),
        device_uid=site.facts.get(DEVICE_UID),
        replaced=[
            Replaced(
                Instance(each.sop_class, each.series_uid, each.sop_uid), results[each.revision]
            )
            for each in earlier
            if each.kind == entry.kind
        ],
    )
