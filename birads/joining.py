"""Which of the labels that name a study are about it, and what the study's label then is."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from birads.codes import Explained
from birads.label import Label, Source, counting


class Conflict(Explained):
    SEVERAL_PATIENTS = (
        "several_patients",
        "The study's images name different patients. Correct it in PACS, or merge them.",
    )
    SHARED_ACCESSION = (
        "shared_accession",
        "Two patients have this accession number. Label their studies by UID, or merge them.",
    )
    AMBIGUOUS_ACCESSION = (
        "ambiguous_accession",
        "With other leading zeros or letter case, the label fits several accession numbers. "
        "Export again, with that column as text.",
    )
    OTHER_PATIENT = (
        "other_patient",
        "The report names another patient than the images. Check hl7.accession_field.",
    )
    SOURCES_DIFFER = (
        "sources_differ",
        "The sources give different densities. The one that goes first counts.",
    )


@dataclass(frozen=True, slots=True)
class Subject:
    """A study, as far as joining goes. ``person`` is None if its images name several.

    ``shares_accession``: another person has its accession number. ``has_lookalike``: another
    accession number has its key.
    """

    uid: str
    accession: str | None
    person: str | None
    shares_accession: bool
    has_lookalike: bool


@dataclass(frozen=True, slots=True)
class Candidate:
    """A stored label that names a study. ``person`` is whom its report names, and ``has_images``
    whether the site knows her. ``influenced``: Densa's result had been shown or sent before it."""

    id: int
    label: Label
    influenced: bool
    recorded_at: str
    person: str | None
    has_images: bool


@dataclass(frozen=True, slots=True)
class Joined:
    """``chosen`` is ``independent`` if anyone gave its category before seeing Densa's."""

    history: Sequence[Candidate]
    chosen: Candidate | None = None
    independent: bool = False
    race: str | None = None
    conflict: Conflict | None = None


def join(study: Subject, candidates: Sequence[Candidate]) -> Joined:
    """``candidates`` come in the order of their arrival."""
    named = {each.person for each in candidates} - {None}
    conflict, accepted = None, []
    for candidate in candidates:
        if objection := _objection(study, candidate, named):
            conflict = objection
        else:
            accepted.append(candidate)
    present = list(counting([each.label for each in accepted]).values())
    if not present:
        return Joined(candidates, conflict=conflict)
    agreeing = [each for each in accepted if each.label.density == present[0].density]
    return Joined(
        candidates,
        chosen=next(each for each in agreeing if each.label is present[0]),
        independent=not all(each.influenced for each in agreeing),
        race=next((each.label.race for each in reversed(accepted) if each.label.race), None),
        conflict=Conflict.SOURCES_DIFFER if len({each.density for each in present}) > 1 else None,
    )


def _objection(
    study: Subject, candidate: Candidate, named: Collection[str | None]
) -> Conflict | None:
    """The RIS may write IDs in another form than PACS, so an unknown ID alone is no objection."""
    label = candidate.label
    if study.person is None:
        return Conflict.SEVERAL_PATIENTS
    if label.study_uid == study.uid:
        return None
    if label.accession != study.accession and study.has_lookalike:
        return Conflict.AMBIGUOUS_ACCESSION
    if study.shares_accession:
        return Conflict.SHARED_ACCESSION
    if label.source is Source.HL7 and candidate.person not in (None, study.person):
        if candidate.has_images:
            return Conflict.OTHER_PATIENT
        if len(named) > 1:
            return Conflict.SHARED_ACCESSION
    return None
