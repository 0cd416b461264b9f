"""Each large site with 50 labelled patients: alone, in a job, and adapting a model afterwards."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from benchmarks.joining.frozen import Features, Member, extract, for_a_stranger, own_heads
from benchmarks.joining.split import FixedSplit, pooled
from birads import calibration
from birads.cohort import UNLABELLED, patients_of, sample_studies
from birads.image_scores import ImageScores
from birads.manifest import Calibration
from birads.study_aggregation import DEFAULT_DENSE_THRESHOLD
from birads.tally_metrics import Estimate
from federation import ridge
from federation.arrays import Arrays
from federation.job import Job
from inference.adaptation import MAX_UNLABELLED, HeadFitter, HeadPrior
from inference.predictions import CohortPredictions

LABELS, DRAWS, LARGE, FOLDS = 50, 20, 250, 5
COLUMNS = (
    "Site",
    "Alone",
    "In the job",
    "In the job less alone",
    "Left out",
    "Then adapted",
    "Taken part with all labels",
    "Adapted less taken part",
)


def rows(split: FixedSplit, job: Job, together: Collection[str]) -> Iterator[list[str]]:
    """``together`` are sites that share a device, and so are left out at once."""
    features = extract(split, job)
    members = {name: _member(each, patients_of(each.cohort)) for name, each in features.items()}
    took_part, found = _cross_validated(job, features), []
    for name in (name for name, each in features.items() if len(patients_of(each.cohort)) >= LARGE):
        outside = together if name in together else [name]
        stranger = for_a_stranger(job, [e for site, e in members.items() if site not in outside])
        mix = _mix([each for site, each in members.items() if site not in outside])
        draws = []
        for seed in range(DRAWS):
            patients = np.random.default_rng(seed).permutation(
                sorted(patients_of(features[name].cohort))
            )
            labelled, tested = features[name].of({*patients[:LABELS]}), {*patients[LABELS:]}
            heads, fitted = own_heads(job, members | {name: Member.of(labelled, labelled.of(()))})
            rest = features[name].of(tested)
            prior = HeadPrior(stranger[0]["feature_deviation"], mix, stranger[1].temperature)
            draws.append(
                [
                    _fitted(labelled, rest, None, HeadPrior.from_scratch(labelled.rows)),
                    _predicted(rest, heads[name], fitted),
                    _predicted(rest, *stranger),
                    _fitted(labelled, rest, stranger[0], prior),
                    took_part.where(lambda example: example.patient in tested),  # noqa: B023
                ]
            )
        found.append(_mean_kappas(draws, sorted(patients_of(features[name].cohort))))
        yield _row(name, found[-1])
    yield _row("Mean", np.mean(found, axis=0))


def _mean_kappas(draws: list[list[CohortPredictions]], patients: list[str]) -> calibration.Floats:
    """For each model the mean over the draws, under the same resamplings of the site's patients."""
    kappas = [[each.bootstrap_kappas(patients) for each in draw] for draw in draws]
    return np.asarray(np.mean(kappas, axis=0))


def _row(name: str, kappas: calibration.Floats) -> list[str]:
    alone, in_job, left_out, adapted, took_part = kappas
    return [
        name,
        *(f"{each[0]:.3f}" for each in (alone, in_job)),
        f"{Estimate.of(in_job - alone):+.3f}",
        *(f"{each[0]:.3f}" for each in (left_out, adapted, took_part)),
        f"{Estimate.of(adapted - took_part):+.3f}",
    ]


def _member(site: Features, patients: Collection[str]) -> Member:
    """Pseudonyms are hashes, so every sixth is a random sample."""
    validation = set(sorted(patients)[::6])
    return Member.of(site.of({*patients} - validation), site.of(validation))


def _mix(members: list[Member]) -> list[float]:
    grades = {e.study: e.grade for each in members for e in each.training.cohort}
    return list((np.bincount([*grades.values()], minlength=4) / len(grades)).tolist())


def _cross_validated(job: Job, features: dict[str, Features]) -> CohortPredictions:
    parts = []
    for fold in range(FOLDS):
        everyone = {name: sorted(patients_of(each.cohort)) for name, each in features.items()}
        tested = {name: set(patients[fold::FOLDS]) for name, patients in everyone.items()}
        members = {
            name: _member(e, {*everyone[name]} - tested[name]) for name, e in features.items()
        }
        heads, fitted = own_heads(job, members)
        parts += [
            _predicted(features[name].of(tested[name]), heads[name], fitted) for name in heads
        ]
    return pooled(parts)


def _predicted(site: Features, head: Arrays, fitted: Calibration) -> CohortPredictions:
    scores = ridge.scores(site.rows, head)
    return CohortPredictions(
        site.cohort, calibration.category_probabilities(scores, fitted), DEFAULT_DENSE_THRESHOLD
    )


def _fitted(
    labelled: Features, rest: Features, head: Arrays | None, prior: HeadPrior
) -> CohortPredictions:
    """As `densa model adapt`, or without a head as `densa model gain` trains a site alone."""

    def outputs(rows: np.typing.NDArray[np.float32]) -> ImageScores:
        return ImageScores(ridge.scores(rows, head) if head else np.zeros(len(rows)), rows)

    others = rest.of(patients_of(sample_studies([rest.cohort], MAX_UNLABELLED)))
    cohort = labelled.cohort + [replace(each, density=UNLABELLED) for each in others.cohort]
    heads = HeadFitter(cohort, outputs(np.vstack([labelled.rows, others.rows])), prior).fit()
    sources = [example.source for example in rest.cohort]
    return CohortPredictions(
        rest.cohort, outputs(rest.rows).local_probabilities(heads, sources), DEFAULT_DENSE_THRESHOLD
    )
