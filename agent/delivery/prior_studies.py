"""A patient's other studies, with Densa's and the radiologists' densities."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import islice, product

from agent.delivery.reassessment import queue_reassessment
from agent.delivery.standing_result import standing_result
from agent.delivery.stores import DeliveryStores
from birads.dates import parse_date
from birads.density import Density
from birads.label_matching import LabelMatch
from birads.patient_matching import PatientEvidence, are_of_several_patients
from birads.result import Result
from store.site.patients import PatientIndex
from store.site.worklist import MAX_FOUND


@dataclass(frozen=True)
class PatientStudy:
    """``result`` may be pending. It is neither withheld nor marked as shown yet."""

    uid: str
    reference: str
    accession: str | None
    day: date | None
    result: Result
    labels: LabelMatch

    @property
    def label(self) -> Density | None:
        return self.labels.density


def prior_studies(site: DeliveryStores, uid: str, limit: int = MAX_FOUND) -> list[PatientStudy]:
    """The earlier studies of this study's patient, newest first."""
    study = site.studies.get(uid)
    return _studies_of_patient(site, uid, study.reference, limit) if study else []


def patient_history(site: DeliveryStores, uid: str) -> list[PatientStudy]:
    """This study and all others of its patient, newest first."""
    return _studies_of_patient(site, uid, "", MAX_FOUND)


def are_of_one_patient(patients: PatientIndex, study: str, other_study: str) -> bool:
    """Whether two studies are of one woman, by the rule for the images of one study.

    A merge overrules the names and birth dates of its two IDs. If several women have had one of
    the IDs, both studies must state the same name and birth date.
    """
    patient, other = patients.of_study(study), patients.of_study(other_study)
    if patient is None or other is None or other not in patients.identities(patient):
        return False
    pairs = [*product(patients.evidence(patient, study), patients.evidence(other, other_study))]
    if study != other_study and any(_differ(patients.evidence(each)) for each in {patient, other}):
        return any(
            one.name
            and one.birth_dates
            and (one.name, one.birth_dates) == (two.name, two.birth_dates)
            for one, two in pairs
        )
    # The same number under two issuers is linked without a merge.
    return not any(one.number == two.number and _differ([one, two]) for one, two in pairs)


def _differ(evidence: Sequence[PatientEvidence]) -> bool:
    return are_of_several_patients(each._replace(study_dates=()) for each in evidence)


def _studies_of_patient(
    site: DeliveryStores, uid: str, before: str, limit: int
) -> list[PatientStudy]:
    """Those that are pending are queued, in case they only lacked a model."""
    with site.db.snapshot():
        found = list(islice(_iter_studies(site, uid, before), limit))
    if pending := [e.uid for e in found if e.result.status == "pending" and e.result.revision]:
        queue_reassessment(site, pending)
    return found


def _iter_studies(site: DeliveryStores, uid: str, before: str) -> Iterator[PatientStudy]:
    if (patient := site.patients.of_study(uid)) is None:
        return
    candidates = site.worklist.of_patients(site.patients.identities(patient))
    for line in site.worklist.lines(MAX_FOUND, before, [*candidates]):
        if are_of_one_patient(site.patients, uid, line.uid) and (
            result := standing_result(site, line.uid)
        ):
            day, joined = parse_date(line.study_date), site.label_matches.study(line.uid)
            labels = joined.labels if joined else LabelMatch(())
            yield PatientStudy(line.uid, line.reference, line.accession, day, result, labels)
