"""Load many studies, each with its current result and its label. Nothing here is masked yet."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from agent.delivery.reassessment import queue_reassessment
from agent.delivery.standing_result import standing_result
from agent.pipeline.study_assessment import lacked_model
from agent.results.stores import ResultStores
from birads.header import ImageHeader, ImageKind
from birads.label_matching import LabelMatch
from birads.period import Period
from birads.result import Result
from birads.split import Split
from store.site.studies import StudyRecord

_BATCH = 500


@dataclass(frozen=True)
class LabelledStudy:
    """``person`` and ``split`` are None unless the study's images are of exactly one patient."""

    record: StudyRecord
    result: Result
    labels: LabelMatch
    person: str | None
    split: Split | None


@dataclass(frozen=True)
class Equipment:
    """What made the images that a result rests on, or all of its images if none was used."""

    devices: list[str]
    kinds: list[ImageKind]


def load_labelled_studies(site: ResultStores, uids: Sequence[str]) -> list[LabelledStudy]:
    """Return those that are stored, in the given order.

    Results and labels come from one snapshot, and a result that may be of another patient than
    the study now has is pending. So a label is never beside another woman's result.
    """
    with site.db.snapshot():
        listed = site.study_listing.load(uids)
        matches = {each.uid: each for each in site.label_matches.studies(listed)}
        studies = []
        for study in filter(None, map(listed.get, uids)):
            uid, match = study.record.uid, matches.get(study.record.uid)
            result = study.latest
            if result is None or study.has_work or lacked_model(result):
                result = standing_result(site, uid)
            assert result is not None
            studies.append(
                LabelledStudy(study.record, result, match.labels, match.person, match.split)
                if match
                else LabelledStudy(study.record, result, LabelMatch(()), None, None)
            )
        return studies


def studies_of_period(
    site: ResultStores, period: Period
) -> Iterator[tuple[LabelledStudy, Equipment]]:
    """Yield each study once, oldest first. One that arrived before any model served is queued.

    Each batch has its own snapshot, since a long one would keep an erasure from emptying the WAL.
    """
    uids = site.study_listing.of_period(period)
    for batch in (uids[start : start + _BATCH] for start in range(0, len(uids), _BATCH)):
        studies = load_labelled_studies(site, batch)
        unscored = [each.record.uid for each in studies if _may_need_scoring(each.result)]
        if unscored and site.models.serving_id():
            queue_reassessment(site, unscored)
            studies = load_labelled_studies(site, batch)
        headers = site.study_listing.headers(batch)
        for study in studies:
            yield study, _equipment(study.result, headers.get(study.record.uid, []))


def _may_need_scoring(result: Result) -> bool:
    """A study that lacked a model is pending once one serves, although nothing has queued it."""
    return lacked_model(result) or (result.status == "pending" and result.revision > 0)


def _equipment(result: Result, headers: list[ImageHeader]) -> Equipment:
    used_uids = {image.sop_instance_uid for image in result.images if image.used}
    used = [each for each in headers if each.sop_instance_uid in used_uids]
    return Equipment(
        devices=sorted({each.device_name for each in used or headers}),
        kinds=sorted({each.acquisition.kind for each in used}),
    )
