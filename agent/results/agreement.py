"""Measure how the results of a period agree with the radiologists' labels."""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from agent.delivery.withholding import is_withheld
from agent.home.audit_events import AGREEMENT_REPORTED
from agent.results.labelled_studies import Equipment, LabelledStudy, studies_of_period
from agent.results.stores import ComparisonStores
from agent.results.training_overlap import training_overlap
from birads.density import Density
from birads.header import UNKNOWN_DEVICE
from birads.metrics import Agreement, density_confusion_matrix, linear_kappa
from birads.period import Period
from birads.reasons import Reason
from birads.tally_metrics import Estimate, bootstrap_linear_kappas
from inference.validation_report import DenseMetrics, ValidationMetrics

MIN_PATIENTS = 10
"""A smaller group gets no figures. They would mean little, and could reveal a withheld result."""


class StudyOutcome(StrEnum):
    """How a study counts. It has the first of these that applies."""

    OPTED_OUT = "opted_out"
    PENDING = "pending"
    NOT_ASSESSED = "not_assessed"
    LABEL_CONFLICT = "label_conflict"
    UNLABELLED = "unlabelled"
    WITHHELD = "withheld"
    INFLUENCED = "influenced"
    TRAINED_ON = "trained_on"
    INDEPENDENT = "independent"


@dataclass(frozen=True)
class GroupFigures:
    """``metrics`` is None for a group of fewer than `MIN_PATIENTS`."""

    name: str
    studies: int
    patients: int
    metrics: ValidationMetrics | None


@dataclass(frozen=True)
class Comparison:
    overall: ValidationMetrics
    devices: list[GroupFigures]
    kinds: list[GroupFigures]
    models: list[GroupFigures]


@dataclass(frozen=True)
class NotAssessed:
    reason: Reason | None
    device: str
    studies: int


@dataclass(frozen=True)
class AgreementReport:
    """``independent`` has the labels from before a result was shown, of patients that its model
    was not trained on. ``labelled`` has every current label. Each is None without a study.

    ``withheld`` counts the withheld results in ``labelled``. ``unread`` counts the studies that
    are still in the spool, whose date is not known.
    """

    site: str
    period: Period
    studies: dict[StudyOutcome, int]
    withheld: int
    unread: int
    not_assessed: list[NotAssessed]
    independent: Comparison | None
    labelled: Comparison | None


class _Pair(NamedTuple):
    """A study's result beside its labels."""

    person: str
    density: Density
    label: Density
    independent_label: Density | None
    outcome: StudyOutcome
    is_withheld: bool
    device: str
    kind: str
    model: str


def measure_served_agreement(site: ComparisonStores, period: Period, by: str) -> AgreementReport:
    """Record the request in the audit log. No result counts as shown, since none is named."""
    opted_out, may_be_trained_on = site.cohorts.withdrawn(), training_overlap(site)
    outcomes, not_assessed = Counter[StudyOutcome](), Counter[tuple[Reason | None, str]]()
    pairs = []
    for study, equipment in studies_of_period(site, period):
        outcome = StudyOutcome.OPTED_OUT if study.person in opted_out else _why_unpaired(study)
        if outcome is None:
            pairs.append(_pair(site, study, equipment, is_trained_on=may_be_trained_on(study)))
            continue
        outcomes[outcome] += 1
        if outcome is StudyOutcome.NOT_ASSESSED:
            not_assessed[study.result.reason, _joined(equipment.devices)] += 1
    withheld = [each for each in pairs if each.is_withheld]
    if len({each.person for each in withheld}) < MIN_PATIENTS:
        outcomes[StudyOutcome.WITHHELD] = len(withheld)
        pairs, withheld = [each for each in pairs if not each.is_withheld], []
    outcomes.update(each.outcome for each in pairs)
    independent = [
        each._replace(label=each.independent_label)
        for each in pairs
        if each.outcome is StudyOutcome.INDEPENDENT and each.independent_label
    ]
    labelled = _compare(pairs)
    report = AgreementReport(
        site=site.settings.site,
        period=period,
        studies={each: outcomes[each] for each in StudyOutcome},
        withheld=len(withheld),
        unread=site.study_listing.count_unread(),
        not_assessed=[NotAssessed(*key, count) for key, count in not_assessed.most_common()],
        independent=labelled if independent == pairs else _compare(independent),
        labelled=labelled,
    )
    site.audit.record(AGREEMENT_REPORTED, by=by, **period.as_json(), compared=len(pairs))
    return report


def _why_unpaired(study: LabelledStudy) -> StudyOutcome | None:
    if study.result.status == "pending":
        return StudyOutcome.PENDING
    if study.result.density is None:
        return StudyOutcome.NOT_ASSESSED
    if study.labels.density:
        return None
    return StudyOutcome.LABEL_CONFLICT if study.labels.conflict else StudyOutcome.UNLABELLED


def _pair(
    site: ComparisonStores, study: LabelledStudy, equipment: Equipment, *, is_trained_on: bool
) -> _Pair:
    result, label, independent = study.result, study.labels.density, study.labels.independent
    assert study.person
    assert result.density
    assert label
    if not (independent and independent.density):
        outcome = StudyOutcome.INFLUENCED
    else:
        outcome = StudyOutcome.TRAINED_ON if is_trained_on else StudyOutcome.INDEPENDENT
    return _Pair(
        person=study.person,
        density=result.density,
        label=label,
        independent_label=independent.density if independent else None,
        outcome=outcome,
        is_withheld=is_withheld(site, result),
        device=_joined(equipment.devices),
        kind=_joined([kind.display_name for kind in equipment.kinds]),
        model=_joined([result.model.id] if result.model else []),
    )


def _joined(names: Sequence[str]) -> str:
    """Name a study's group. The pairs of a large site share the few names in memory."""
    return sys.intern(" + ".join(names) or UNKNOWN_DEVICE)


def _compare(pairs: list[_Pair]) -> Comparison | None:
    if not pairs:
        return None
    overall = _metrics(pairs)

    def figures_by(name_of: Callable[[_Pair], str]) -> list[GroupFigures]:
        groups = defaultdict(list)
        for pair in pairs:
            groups[name_of(pair)].append(pair)
        figures = []
        for name, members in sorted(groups.items(), key=lambda each: (-len(each[1]), each[0])):
            group = GroupFigures(name, len(members), len({e.person for e in members}), None)
            if group.patients >= MIN_PATIENTS:
                group = replace(group, metrics=_metrics(members) if len(groups) > 1 else overall)
            figures.append(group)
        return figures

    return Comparison(
        overall,
        devices=figures_by(lambda pair: pair.device),
        kinds=figures_by(lambda pair: pair.kind),
        models=figures_by(lambda pair: pair.model),
    )


def _metrics(pairs: list[_Pair]) -> ValidationMetrics:
    persons = [each.person for each in pairs]
    truth, predicted = [e.label.grade for e in pairs], [e.density.grade for e in pairs]
    patients, matrix = sorted(set(persons)), density_confusion_matrix(truth, predicted)
    agreement = Agreement(
        patients=len(patients),
        studies=len(pairs),
        kappa=linear_kappa(matrix),
        confusion=matrix.tolist(),
    )
    kappas = bootstrap_linear_kappas(patients, persons, np.array(truth), np.array(predicted))
    return ValidationMetrics(
        agreement=agreement,
        interval=Estimate.of(kappas).interval,
        dense=DenseMetrics.of(agreement, len({each.person for each in pairs if each.label.dense})),
    )
