"""`densa trace`: a study's received images, results, deliveries and labels."""

from dataclasses import dataclass

from agent.delivery.reassessment import queue_reassessment
from agent.delivery.standing_result import awaits_serving_model
from agent.home.job_kinds import JobKind
from agent.results.stores import ResultStores
from birads.density import Density
from birads.errors import NotFoundError
from birads.header import Laterality
from birads.label import LabelSource, ReportStatus
from birads.label_matching import LabelConflict, LabelMatch
from birads.reasons import Reason
from birads.result import Result
from birads.screening import OVERRIDING_SETTINGS
from store.site.catalogue import ImageRecord
from store.site.hold_reasons import HoldReason
from store.site.outbox import DeliveryState


@dataclass(frozen=True)
class TracedImage:
    """``sender`` is None for an import. ``version`` is above 1 if the content was replaced."""

    sop_instance_uid: str
    received_at: str
    sender: str | None
    transfer_syntax: str | None
    version: int
    laterality: Laterality | None
    view: str | None
    used: bool
    reason: Reason | None
    detail: str | None
    admitted_by: str | None


@dataclass(frozen=True)
class TracedRevision:
    revision: int
    made_at: str
    status: str
    density: Density | None
    reason: Reason | None
    detail: str | None
    model: str | None
    images_used: int


@dataclass(frozen=True)
class TracedDelivery:
    """``note`` says in a sentence why it has not been sent, and ``hold_reason`` is a hold's code.

    A message to the RIS has the ``accession_number`` of the order that it goes to.
    """

    revision: int
    kind: str
    sop_instance_uid: str
    state: DeliveryState
    note: str | None
    hold_reason: HoldReason | None
    changed_at: str
    accession_number: str | None
    withdraws: bool


@dataclass(frozen=True)
class TracedLabel:
    """Without a ``density`` it is a withdrawal. ``counts`` marks the study's present label."""

    recorded_at: str
    source: LabelSource
    status: ReportStatus | None
    density: Density | None
    influenced: bool
    counts: bool


@dataclass(frozen=True)
class StudyTrace:
    """``arriving`` counts the objects that wait to be read. ``pending``: a result is to come.

    ``shown_at`` is when a density was first read, exported or sent.
    """

    study_instance_uid: str
    accession_number: str | None
    study_date: str | None
    arriving: int
    pending: bool
    images: list[TracedImage]
    results: list[TracedRevision]
    deliveries: list[TracedDelivery]
    labels: list[TracedLabel]
    label_conflict: LabelConflict | None
    shown_at: str | None


def trace_studies(site: ResultStores, number: str) -> list[StudyTrace]:
    """The studies that have or had this accession number, or the one with this UID or reference."""
    number = site.worklist.by_reference(number.strip()) or number.strip()
    uids = [
        *dict.fromkeys(site.studies.with_accession(number) + site.outbox.studies_sent_to(number))
    ]
    if not uids and (site.spool.waiting(number) or site.studies.get(number)):
        uids = [number]
    if not uids and site.labels.has(number):
        raise NotFoundError(
            "A label for this accession number is here, but no image.",
            "Send the study from PACS, or fetch it with `densa backfill --accessions`.",
        )
    if not uids:
        raise NotFoundError(
            "No study with this accession number or UID has reached Densa.",
            "Check the number, the routing rule in PACS, and the log for a refused sender. "
            "A study that was erased, or has passed retention.days, leaves no trace.",
        )
    return [_trace_study(site, uid) for uid in uids]


def _trace_study(site: ResultStores, uid: str) -> StudyTrace:
    arriving, queued = site.spool.waiting(uid), site.queue.holds(JobKind.ASSESS, uid)
    study, revisions = site.studies.get(uid), site.studies.revisions(uid)
    latest = revisions[-1][1] if revisions else None
    if latest and awaits_serving_model(site, latest):
        queue_reassessment(site, [uid])
        queued = True
    joined = found.labels if (found := site.label_matches.study(uid)) else LabelMatch(())
    return StudyTrace(
        study_instance_uid=uid,
        accession_number=study.accession if study else next(iter(arriving), None),
        study_date=study.study_date if study else None,
        arriving=len(arriving),
        pending=bool(arriving) or queued,
        images=[_traced_image(image, latest) for image in site.catalogue.of_study(uid)],
        results=[
            TracedRevision(
                each.revision,
                made_at,
                each.status,
                each.density,
                each.reason,
                each.detail,
                each.model.id if each.model else None,
                sum(image.used for image in each.images),
            )
            for made_at, each in revisions
        ],
        deliveries=[
            TracedDelivery(
                each.revision,
                each.kind,
                each.sop_uid,
                each.state,
                each.explanation,
                each.hold_reason,
                each.changed_at,
                each.accession,
                each.is_withdrawal,
            )
            for each in site.outbox.entries(uid)
        ],
        labels=[
            TracedLabel(
                each.recorded_at,
                each.label.source,
                each.label.status,
                each.label.density,
                each.influenced,
                each is joined.chosen,
            )
            for each in joined.history
        ],
        label_conflict=joined.conflict,
        shown_at=site.studies.shown_at(uid),
    )


def _traced_image(image: ImageRecord, result: Result | None) -> TracedImage:
    header, judged = image.header, result.images if result else ()
    verdict = next(
        (each for each in judged if each.sop_instance_uid == header.sop_instance_uid), None
    )
    reason = image.reason or (verdict.reason if verdict else None)
    return TracedImage(
        sop_instance_uid=header.sop_instance_uid,
        received_at=image.received_at,
        sender=image.sender,
        transfer_syntax=image.syntax,
        version=image.version,
        laterality=header.acquisition.laterality,
        view=header.acquisition.view,
        used=bool(verdict and verdict.used and not reason),
        reason=reason,
        detail=reason.sentence_for(header.acquisition.view) if reason else None,
        admitted_by=OVERRIDING_SETTINGS.get(reason) if reason else None,
    )
