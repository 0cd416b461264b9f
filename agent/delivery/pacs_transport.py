"""Build a result's DICOM objects, and send them to PACS with C-STORE or STOW-RS."""

import threading
from datetime import datetime
from functools import partial

from pydicom.dataset import Dataset

from agent.delivery.outbox_kinds import OutboxKind, enabled_sop_classes
from agent.delivery.outbox_sender import DeliveryAttempt, OutgoingResult
from agent.delivery.pacs_route import open_object_sender
from agent.delivery.stores import DeliveryStores
from agent.home.job_kinds import JobKind
from agent.home.state_keys import DEVICE_UID
from birads.errors import DensaError
from birads.result import Result
from dicom_bridge.network.association import NoPresentationContextError
from dicom_bridge.network.storage_scu import NotStoredError
from dicom_bridge.results.document import ReplacedResult, ResultDocument, SopInstance
from store.site.outbox import OutboxEntry, new_uid


class PacsTransport:
    """Sends all of a study's due objects over one connection."""

    job_kind = JobKind.DELIVER_TO_PACS

    def __init__(self, site: DeliveryStores) -> None:
        self._site = site
        self._build_lock = threading.Lock()  # for the fonts, the late imports and the device's UID

    def send(self, attempt: DeliveryAttempt) -> None:
        with self._build_lock:
            datasets = {
                entry: _build_dataset(self._site, outgoing)
                for entry in attempt.take_due()
                if (outgoing := attempt.release(entry))
            }
        if not datasets:
            return
        try:
            self._store_all(attempt, datasets)
        except DensaError as error:
            is_peer_down = not isinstance(error, NoPresentationContextError)
            attempt.record_failure(datasets, error, is_peer_down=is_peer_down)
        if not attempt.error:
            attempt.record_peer_working()

    def _store_all(self, attempt: DeliveryAttempt, datasets: dict[OutboxEntry, Dataset]) -> None:
        """An object that PACS refuses does not stop the others."""
        settings = self._site.settings.results
        pacs, classes = settings.pacs or "", (each.SOPClassUID for each in datasets.values())
        with open_object_sender(self._site, pacs, classes, tls=settings.tls) as sender:
            for entry, dataset in datasets.items():
                may_send = partial(attempt.mark_sending, entry, dataset.SOPClassUID)
                try:
                    was_sent = sender.store(dataset, may_send)
                except NotStoredError as error:
                    attempt.record_refusal(entry, error)
                else:
                    if was_sent:
                        attempt.record_sent(entry, pacs.strip())


def _build_dataset(site: DeliveryStores, outgoing: OutgoingResult) -> Dataset:
    document = _build_document(site, outgoing)
    if outgoing.entry.kind == OutboxKind.STRUCTURED_REPORT:
        from dicom_bridge.results.structured_report import build_structured_report

        return build_structured_report(document)
    from dicom_bridge.results.secondary_capture import build_secondary_capture

    return build_secondary_capture(document)


def _build_document(site: DeliveryStores, outgoing: OutgoingResult) -> ResultDocument:
    entry, result = outgoing.entry, outgoing.result
    sop_class = enabled_sop_classes(site.settings.results).get(entry.kind, entry.sop_class)
    if entry.may_have_arrived:  # an object that is offered again must be the same object
        sop_class = entry.sop_class
    device_uid = site.shared_state.get(DEVICE_UID) or new_uid()
    site.shared_state.set(DEVICE_UID, device_uid)
    shown = _first_of_each_view(result) if entry.kind != OutboxKind.STRUCTURED_REPORT else ()
    return ResultDocument(
        result=result,
        identity=outgoing.identity,
        images=list(site.images.iter_decoded_images(entry.study_uid, shown)),
        instance=SopInstance(sop_class, entry.series_uid, entry.sop_uid),
        made_at=datetime.fromisoformat(entry.created_at).astimezone(),
        device_uid=device_uid,
        priors=outgoing.priors,
        replaced=[
            ReplacedResult(
                SopInstance(each.sop_class, each.series_uid, each.sop_uid),
                site.studies.result(each.study_uid, each.revision),
                each.has_wrong_prior,
            )
            for each in site.outbox.entries(entry.study_uid)
            if each.kind == entry.kind and each.id < entry.id and each.may_have_arrived
        ],
    )


def _first_of_each_view(result: Result) -> list[str | None]:
    """The images that the summary shows. No other picture is loaded."""
    used = sorted((e for e in result.images if e.used), key=lambda e: e.sop_instance_uid or "")
    return [*{(each.laterality, each.view): each.sop_instance_uid for each in used[::-1]}.values()]
