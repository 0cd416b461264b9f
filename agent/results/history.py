"""A patient's results and labels, found by her ID or by one of her studies."""

from itertools import combinations

from agent.delivery.prior_studies import PatientStudy, are_of_one_patient, patient_history
from agent.labels.reader_category import unknown_study_error
from agent.pipeline.study_assessment import current_result
from agent.results.current_label import CurrentLabel
from agent.results.stores import ResultStores
from agent.results.visibility import ReadChannel, disclose_results
from birads.errors import ConflictError, InputError
from birads.frozen_model import FrozenModel
from birads.header import PatientId
from birads.label_matching import LabelConflict
from birads.patient_matching import is_placeholder_id
from birads.result import Result
from store.site.patients import PatientIndex

_CORRECT_IN_PACS = "Correct the studies in PACS, and send them again."


class HistoryEntry(FrozenModel):
    result: Result
    label: CurrentLabel | None


class PatientHistory(FrozenModel):
    """One woman's studies, newest first. A study with images of two patients is in nobody's."""

    studies: list[HistoryEntry]


def history_of_study(site: ResultStores, uid: str, by: str) -> PatientHistory:
    if (result := current_result(site, uid)) is None:
        raise unknown_study_error()
    if studies := patient_history(site, uid):
        _require_one_woman(site.patients, [each.uid for each in studies], _CORRECT_IN_PACS)
        return _disclose(site, studies, by)
    if site.label_matches.study(uid):
        raise ConflictError("The study has no history.", LabelConflict.SEVERAL_PATIENTS.sentence)
    # None of its images has been read, so its patient is not known.
    (shown,) = disclose_results(site, [result], by, ReadChannel.HISTORY)
    return PatientHistory(studies=[HistoryEntry(result=shown, label=None)])


def history_of_patient(site: ResultStores, patient_id: str, by: str) -> PatientHistory:
    """``patient_id`` is an ID, or ID^^^ISSUER."""
    with site.db.snapshot():
        identities = _identities(site.patients, patient_id)
        uids = sorted(filter(site.patients.of_study, site.worklist.of_patients(identities)))
        _require_one_woman(site.patients, uids, "Ask for the history of one of her studies.")
    studies = patient_history(site, uids[0]) if uids else []
    if uids and site.patients.of_study(uids[0]) not in identities:  # corrected just now
        return history_of_patient(site, patient_id, by)
    return _disclose(site, studies, by)


def _identities(patients: PatientIndex, text: str) -> list[str]:
    """Return the pseudonyms of the one patient that the text can mean, if there is one.

    An issuer cannot be left out where it might matter: the ID may be new under the issuer that
    is meant, and another woman's under the other.
    """
    given, named = PatientId.parse(text), [each for each in patients.issuers() if each]
    if is_placeholder_id(given.id):
        raise InputError(
            "patient_id is empty or a placeholder, which many patients may have.",
            "Ask for the history of one of her studies.",
        )
    if not named:
        issuers = ["", given.issuer]
    elif "^^^" in text:
        issuers = [given.issuer]
    else:
        issuers = ["", *named]
    persons = {frozenset(patients.identities(patients.pseudonym(e, given.id))) for e in issuers}
    known = [each for each in persons if any(map(patients.has_had_images, each))]
    if len(issuers) > 2 or len(known) > 1:
        raise InputError(
            "The site has patients of several issuers, so the ID alone does not name one.",
            "Write ID^^^ISSUER, or ID^^^ if her images name no issuer.",
        )
    return [*known[0]] if known else []


def _require_one_woman(patients: PatientIndex, uids: list[str], remedy: str) -> None:
    """Compare all pairs, since a study without a name and a birth date matches any other."""
    distinct = {}
    for uid in uids:
        patient = patients.of_study(uid) or ""
        evidence = {each._replace(study_dates=()) for each in patients.evidence(patient, uid)}
        distinct[patient, frozenset(evidence)] = uid
    if not all(are_of_one_patient(patients, *pair) for pair in combinations(distinct.values(), 2)):
        raise ConflictError("Women with different names and birth dates have this ID.", remedy)


def _disclose(site: ResultStores, studies: list[PatientStudy], by: str) -> PatientHistory:
    results = disclose_results(site, [each.result for each in studies], by, ReadChannel.HISTORY)
    return PatientHistory(
        studies=[
            HistoryEntry(result=result, label=CurrentLabel.of(study.labels))
            for study, result in zip(studies, results, strict=True)
        ]
    )
