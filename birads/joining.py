"""Which of the labels that name a study are about it, and what the study's label then is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from birads.codes import Explained
from birads.label import Label, counting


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
        "The report names another patient than the images. If both IDs are hers, merge them.",
    )
    SOURCES_DIFFER = (
        "sources_differ",
        "The sources give different densities. The one that goes first counts.",
    )


@dataclass(frozen=True, slots=True)
class Subject:
    """A study, as far as joining goes. ``person`` is None if its images name several.

    ``shares_accession``: another person has its accession number. ``has_lookalike``: another
    accession number has its key. ``ids_are_comparable``: reports here name patients as images do.
    """

    uid: str
    accession: str | None
    person: str | None
    shares_accession: bool
    has_lookalike: bool
    ids_are_comparable: bool


@dataclass(frozen=True, slots=True)
class Candidate:
    """A stored label that names a study. ``person`` is whom its report names, and ``has_images``
    whether the site knows her. ``influenced``: Densa's result had been shown or sent before it."""

    label: Label
    influenced: bool
    recorded_at: str
    person: str | None
    has_images: bool


@dataclass(frozen=True, slots=True)
class Joined:
    """``independent`` is the label that counted before Densa's result was seen, unless its own
    source has changed it since. Dropping a study because a reader then sided with the model would
    drop the model's errors."""

    history: Sequence[Candidate]
    chosen: Candidate | None = None
    independent: Label | None = None
    race: str | None = None
    conflict: Conflict | None = None


def join(study: Subject, candidates: Sequence[Candidate]) -> Joined:
    """``candidates`` come in the order of their arrival."""
    named = {each.person: each.has_images for each in candidates if each.person}
    conflict, accepted = None, []
    for candidate in candidates:
        if objection := _objection(study, candidate, named):
            conflict = objection
        else:
            accepted.append(candidate)
    sources = counting([each.label for each in accepted])
    present = list(sources.values())
    if not present:
        return Joined(candidates, conflict=conflict)
    unseen = counting([each.label for each in accepted if not each.influenced]).values()
    first = next(iter(unseen), None)
    stands = first and first.source in sources and sources[first.source].density == first.density
    return Joined(
        candidates,
        chosen=next(each for each in accepted if each.label is present[0]),
        independent=first if stands else None,
        race=next((each.label.race for each in reversed(accepted) if each.label.race), None),
        conflict=Conflict.SOURCES_DIFFER if len({each.density for each in present}) > 1 else None,
    )


def _objection(study: Subject, candidate: Candidate, named: Mapping[str, bool]) -> Conflict | None:
    """``named`` has the persons in the study's reports, and whether each has images."""
    label = candidate.label
    if study.person is None:
        return Conflict.SEVERAL_PATIENTS
    if label.study_uid == study.uid:
        return None
    if label.accession != study.accession and study.has_lookalike:
        return Conflict.AMBIGUOUS_ACCESSION
    if study.shares_accession:
        return Conflict.SHARED_ACCESSION
    if not named or study.person in named:
        return None if candidate.person in (None, study.person) else Conflict.OTHER_PATIENT
    if len(named) > 1:
        return Conflict.SHARED_ACCESSION
    return Conflict.OTHER_PATIENT if study.ids_are_comparable or any(named.values()) else None
