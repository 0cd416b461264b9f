"""Decide which of the labels that name a study belong to it, and which one is used."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta

from birads.codes import ExplainedCode
from birads.density import Density
from birads.label import Label, LabelSource, current_labels_by_source
from birads.patient_matching import (
    STUDY_DATE_DAYS,
    IdMatch,
    PatientEvidence,
    are_different_patients,
    study_dates_differ,
)


class LabelConflict(ExplainedCode):
    SEVERAL_PATIENTS = (
        "several_patients",
        "The study's images name different patients. Correct it in PACS, or merge them.",
    )
    SHARED_ACCESSION = (
        "shared_accession",
        "Two patients have this accession number. Give each label her ID or the study's UID. "
        "If both IDs are one woman's, merge them.",
    )
    AMBIGUOUS_ACCESSION = (
        "ambiguous_accession",
        "With other leading zeros or letter case, the label fits several accession numbers. "
        "Export again, with that column as text.",
    )
    OTHER_PATIENT = (
        "other_patient",
        "The label's patient ID, name, birth date or study date is not that of the images. "
        "If both IDs are hers, merge them.",
    )
    SOURCES_DIFFER = (
        "sources_differ",
        "The sources give different densities. A reader's category is used before an HL7 report, "
        "and a report before an export.",
    )


@dataclass(frozen=True, slots=True)
class StudyAccession:
    """One of a study's accession numbers.

    ``is_shared``: another person has it too. ``is_reused``: another study has it.
    ``has_lookalike``: another number differs from it only in leading zeros or letter case.
    """

    number: str
    is_shared: bool
    is_reused: bool
    has_lookalike: bool


@dataclass(frozen=True, slots=True)
class StudyToMatch:
    """What label matching needs of a study. ``person`` is None if it has several patients.

    ``evidence`` is from its images under the pseudonym ``patient``. ``is_comparable`` tells whether
    a source is known to write patient IDs as the images do.
    """

    uid: str
    accessions: Sequence[StudyAccession]
    person: str | None
    patient: str
    evidence: PatientEvidence
    has_no_id: bool
    is_comparable: Callable[[LabelSource], bool]


@dataclass(frozen=True, slots=True)
class LabelCandidate:
    """A stored label that names a study.

    ``person`` is the patient that its report names, and ``has_images`` whether the site has images
    of her. ``influenced``: Densa's result had been shown or sent before the label came.
    """

    label: Label
    influenced: bool
    recorded_at: str
    person: str | None
    has_images: bool


@dataclass(frozen=True, slots=True)
class LabelMatch:
    """The outcome of matching a study's labels.

    ``independent`` is the label that counted before Densa's result was seen, unless its own source
    has changed it since. Dropping a study because a reader then agreed with the model would hide
    the model's errors. ``accepted`` is the part of the ``history`` that belongs to the study.
    """

    history: Sequence[LabelCandidate]
    chosen: LabelCandidate | None = None
    independent: Label | None = None
    race: str | None = None
    conflict: LabelConflict | None = None
    accepted: Sequence[LabelCandidate] = ()

    @property
    def density(self) -> Density | None:
        """The category of the label that counts."""
        return self.chosen.label.density if self.chosen else None

    @property
    def rejected_densities(self) -> set[Density]:
        """The categories that were stated only by labels which may be another patient's."""
        stated, own = ({e.label.density for e in each} for each in (self.history, self.accepted))
        return {each for each in stated - own if each}


def match_labels(study: StudyToMatch, candidates: Sequence[LabelCandidate]) -> LabelMatch:
    """Choose a study's label from ``candidates``, which are in the order of their arrival."""
    conflicts = _find_conflicts(study, candidates)
    accepted = [each for each, conflict in zip(candidates, conflicts, strict=True) if not conflict]
    sources = current_labels_by_source([each.label for each in accepted])
    current = list(sources.values())
    if not current:
        conflict = next(filter(None, reversed(conflicts)), None)
        return LabelMatch(candidates, conflict=conflict, accepted=accepted)
    uninfluenced = [each.label for each in accepted if not each.influenced]
    independent = next(iter(current_labels_by_source(uninfluenced).values()), None)
    is_unchanged = (
        independent
        and independent.source in sources
        and sources[independent.source].density == independent.density
    )
    sources_differ = len({each.density for each in current}) > 1
    return LabelMatch(
        candidates,
        chosen=next(each for each in accepted if each.label is current[0]),
        independent=independent if is_unchanged else None,
        race=next((each.label.race for each in reversed(accepted) if each.label.race), None),
        conflict=LabelConflict.SOURCES_DIFFER if sources_differ else None,
        accepted=accepted,
    )


def _find_conflicts(
    study: StudyToMatch, candidates: Sequence[LabelCandidate]
) -> list[LabelConflict | None]:
    """Return each candidate's conflict, or None.

    A label with only an accession number is rejected once another patient is reported under it.
    """
    if study.person is None:
        return [LabelConflict.SEVERAL_PATIENTS] * len(candidates)
    individual = [_find_conflict(study, each) for each in candidates]
    reported = {
        each.person: conflict
        for each, conflict in zip(candidates, individual, strict=True)
        if each.person and each.label.source is not LabelSource.READER
    }
    plausible = {person for person, conflict in reported.items() if conflict is None}

    def conflict_with_others(candidate: LabelCandidate) -> LabelConflict | None:
        if candidate.label.study_uid == study.uid or not reported:
            return None
        if study.person in plausible:
            return None if candidate.person in (None, study.person) else LabelConflict.OTHER_PATIENT
        if len(plausible) > 1 or (candidate.person is None and len(reported) > 1):
            return LabelConflict.SHARED_ACCESSION
        return None if plausible else LabelConflict.OTHER_PATIENT

    return [
        conflict or conflict_with_others(each)
        for each, conflict in zip(candidates, individual, strict=True)
    ]


def _find_conflict(study: StudyToMatch, candidate: LabelCandidate) -> LabelConflict | None:
    label, stated = candidate.label, PatientEvidence.stored(candidate.label.evidence)
    ids, is_by_uid = _id_match(study, candidate, stated), label.study_uid == study.uid
    if not is_by_uid:
        exact = [each for each in study.accessions if each.number == label.accession]
        if not exact and any(each.has_lookalike for each in study.accessions):
            return LabelConflict.AMBIGUOUS_ACCESSION
        if ids is not IdMatch.SAME and any(each.is_shared for each in exact or study.accessions):
            return LabelConflict.SHARED_ACCESSION
        if any(each.is_reused for each in exact) and study_dates_differ(stated, study.evidence):
            return LabelConflict.OTHER_PATIENT
    if ids is IdMatch.SAME and label.patient != study.patient:
        return None  # a merge overrules the name and birth date that each of her IDs had
    if are_different_patients(stated, study.evidence, ids):
        return LabelConflict.OTHER_PATIENT
    if ids is IdMatch.UNDECIDED and not is_by_uid and _label_predates_study(candidate, study):
        return LabelConflict.OTHER_PATIENT
    return None


def _id_match(study: StudyToMatch, candidate: LabelCandidate, stated: PatientEvidence) -> IdMatch:
    """Compare the patient IDs.

    A RIS may write IDs in another form than PACS. Then an ID without images is no evidence.
    """
    if candidate.person is None:
        return IdMatch.UNDECIDED
    if candidate.person == study.person:
        return IdMatch.UNDECIDED if study.has_no_id else IdMatch.SAME
    if candidate.has_images:
        return IdMatch.DIFFERENT
    if study.has_no_id or (stated.number and stated.number == study.evidence.number):
        return IdMatch.UNDECIDED
    return IdMatch.DIFFERENT if study.is_comparable(candidate.label.source) else IdMatch.UNDECIDED


def _label_predates_study(candidate: LabelCandidate, study: StudyToMatch) -> bool:
    """Whether the label was recorded long before the study's date."""
    latest = date.fromisoformat(candidate.recorded_at[:10]) + timedelta(STUDY_DATE_DAYS)
    return any(day > str(latest) for day in study.evidence.study_dates)
