"""What the console's study page shows: the result, the images, the label and the priors."""

import hashlib
from dataclasses import dataclass, field, replace
from datetime import date
from io import BytesIO
from typing import Self

import numpy as np
from PIL import Image

from agent.delivery.patient_names import shows_patient_names
from agent.delivery.prior_studies import prior_studies
from agent.labels.reader_category import unknown_study_error
from agent.pipeline.study_assessment import current_result
from agent.results.reader_labels import ReaderLabels, reader_labels
from agent.results.stores import ResultStores
from agent.results.visibility import disclose_result, mask_if_withheld
from agent.results.worklist import (
    WORKLIST_PAGE_SIZE,
    PatientDemographics,
    WorklistRow,
    disclose_rows,
    listed_result,
    patient_demographics,
)
from birads.breast_mask import breast_mask, chest_wall_is_left
from birads.dates import parse_date
from birads.density import Density
from birads.errors import NotFoundError
from birads.header import ImageKind
from birads.label_matching import LabelMatch
from birads.reasons import Reason
from birads.result import Result
from store.site.catalogue import ImageRecord

_TREND_STUDIES = 5


@dataclass(frozen=True)
class HangingSlot:
    """``number`` is the image's place in its study, and ``tag`` changes if another takes it.

    ``others`` counts more of the same view.
    """

    name: str
    number: int | None = None
    tag: str = ""
    kind: ImageKind | None = None
    others: int = 0


@dataclass(frozen=True)
class TrendPoint:
    """A study that is pending, withheld or not assessed has no score."""

    day: date | None
    score: float | None
    label: Density | None
    model: str | None = None
    kinds: frozenset[ImageKind] = frozenset()

    @classmethod
    def of(cls, day: date | None, result: Result | None, label: Density | None) -> Self:
        if result is None or result.score is None:
            return cls(day, None, label)
        kinds = frozenset(each.kind or ImageKind.TRUE_2D for each in result.images if each.used)
        return cls(day, result.score, label, result.model.id if result.model else None, kinds)


@dataclass(frozen=True)
class ReadingSubject:
    """What a reader's category is about. If any of it changes, she must look again.

    ``patient`` is her pseudonym and the keyed hashes of her details. ``stored_revision`` is newer
    than the result's while a new result replaces it. ``pairs`` are hung back to back, the right
    breast on the left.
    """

    patient: list[str]
    result: Result
    stored_revision: int
    pairs: list[tuple[HangingSlot, HangingSlot]]

    @property
    def kinds(self) -> list[ImageKind]:
        """The kinds of the images that are hung. Without any, the list is empty."""
        return sorted({slot.kind for pair in self.pairs for slot in pair if slot.kind})


@dataclass(frozen=True)
class StudyDetail:
    """While ``has_pending_priors``, ``earlier`` may lack studies that are still in the spool."""

    reference: str
    day: date | None
    person: PatientDemographics | None
    devices: list[str]
    subject: ReadingSubject
    labels: ReaderLabels
    has_pending_priors: bool
    earlier: list[WorklistRow] = field(default_factory=list)

    @property
    def trend(self) -> list[TrendPoint]:
        """Her latest studies up to this one, oldest first."""
        label = self.labels.chosen.label.density if self.labels.chosen else None
        points = [TrendPoint.of(row.day, row.result, row.label) for row in self.earlier[::-1]]
        return [*points, TrendPoint.of(self.day, self.subject.result, label)][-_TREND_STUDIES:]

    @property
    def report_sentence(self) -> str | None:
        """For her own category, or else the label that counts, or else Densa's.

        A radiologist also reads the images that Densa set aside, so these count as a breast.
        """
        result, reported = self.subject.result, self.labels.own or self.labels.chosen
        if reported is None or (density := reported.label.density) is None:
            return result.description
        is_one_breast = len({each.laterality for each in result.images if each.laterality}) == 1
        return density.singular_description if is_one_breast else density.description

    @property
    def unused_images(self) -> dict[str, list[str]]:
        """The images that have a reason of their own, by that reason's sentence."""
        result = self.subject.result
        views: dict[str, list[str]] = {}
        for image in result.images:
            if not image.used and image.reason is not result.reason:
                name = " ".join(filter(None, (image.laterality, image.view))) or "An object"
                if image.kind and image.kind is not ImageKind.TRUE_2D:
                    name += f" ({image.kind.display_name})"
                views.setdefault(image.detail or "", []).append(name)
        return views


def require_current_result(site: ResultStores, uid: str) -> Result:
    if (result := current_result(site, uid)) is None:
        raise unknown_study_error()
    return result


def read_study_with_priors(site: ResultStores, uid: str, reader: str) -> StudyDetail:
    """The study must pass `disclose_study` before anyone sees it.

    It is read again if a correction came meanwhile, or it could have another woman's priors.
    """
    study = read_study(site, require_current_result(site, uid), reader)
    while True:
        earlier, before = _prior_study_rows(site, uid), study
        study = read_study(site, require_current_result(site, uid), reader)
        if study.subject == before.subject:
            # From before, so that a prior that was stored meanwhile is not missed.
            return replace(study, earlier=earlier, has_pending_priors=before.has_pending_priors)


def read_study(site: ResultStores, result: Result, reader: str) -> StudyDetail:
    """Read a study from one snapshot, without its priors."""
    uid = result.study_instance_uid or ""
    with site.db.snapshot():
        if (study := site.studies.get(uid)) is None:
            raise unknown_study_error()
        images, joined = site.catalogue.of_study(uid), site.label_matches.study(uid)
        has_names = shows_patient_names(site.settings, site.users)
        return StudyDetail(
            reference=study.reference,
            day=parse_date(study.study_date),
            person=patient_demographics(site, uid) if has_names else None,
            devices=sorted({each.header.device_name for each in images if each.picture}),
            subject=_subject(site, uid, result, images),
            labels=reader_labels(joined.labels if joined else LabelMatch(()), reader),
            has_pending_priors=site.spool.has_background_jobs(),
        )


def disclose_study(site: ResultStores, study: StudyDetail, by: str) -> StudyDetail:
    subject = replace(study.subject, result=disclose_result(site, study.subject.result, by))
    return replace(study, subject=subject, earlier=disclose_rows(site, study.earlier, by))


def render_oriented_jpeg(site: ResultStores, uid: str, number: int, tag: str | None) -> bytes:
    """A JPEG with the chest wall towards the other breast, however the device stored it."""
    images = site.catalogue.of_study(uid)[number : number + 1]
    if not images or not images[0].picture or tag not in (None, _tag(images[0])):
        raise NotFoundError("The study has no such picture.", "Load its page again.")
    picture = site.pictures.load(images[0].picture)
    is_left = images[0].header.acquisition.laterality == "L"
    if (mask := breast_mask(picture)).any() and chest_wall_is_left(mask) != is_left:
        picture = picture[:, ::-1]
    Image.fromarray((picture >> 8).astype(np.uint8)).save(file := BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def _subject(
    site: ResultStores, uid: str, result: Result, images: list[ImageRecord]
) -> ReadingSubject:
    patient, latest = site.patients.of_study(uid) or "", site.studies.latest_result(uid)
    unused = {
        each.sop_instance_uid for each in result.images if each.reason is Reason.TRUE_2D_PREFERRED
    }
    return ReadingSubject(
        patient=[patient, *sorted(each.text for each in site.patients.evidence(patient, uid))],
        result=mask_if_withheld(site, result),
        stored_revision=latest.revision if latest else 0,
        pairs=[
            (_hanging_slot(images, "R", view, unused), _hanging_slot(images, "L", view, unused))
            for view in ("CC", "MLO")
        ],
    )


def _hanging_slot(
    images: list[ImageRecord], side: str, view: str, unused: set[str | None]
) -> HangingSlot:
    numbers = [
        number
        for number, each in enumerate(images)
        if each.picture
        and each.header.sop_instance_uid not in unused
        and (each.header.acquisition.laterality, each.header.acquisition.view) == (side, view)
    ]
    if not numbers:
        return HangingSlot(f"{side} {view}")
    last = images[numbers[-1]]
    kind = last.header.acquisition.kind
    return HangingSlot(f"{side} {view}", numbers[-1], _tag(last), kind, len(numbers) - 1)


def _tag(image: ImageRecord) -> str:
    return hashlib.sha256(f"{image.picture} {image.version}".encode()).hexdigest()[:12]


def _prior_study_rows(site: ResultStores, uid: str) -> list[WorklistRow]:
    return [
        WorklistRow(
            reference=each.reference,
            accession=each.accession,
            day=each.day,
            person=None,
            result=listed_result(site, each.result),
            is_density_hidden=False,
            label=each.label,
        )
        for each in prior_studies(site, uid, WORKLIST_PAGE_SIZE)
    ]
