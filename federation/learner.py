"""A site's computations for one job."""

import hashlib
import logging
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from birads import calibration
from birads.calibration import Floats
from birads.cohort import Cohort, count_patients
from birads.metrics import agreement
from birads.preprocess import preprocess
from birads.split import Split
from birads.study import study_grades, study_scores
from federation import ridge
from federation.arrays import Arrays
from federation.disk_rows import DiskRows
from federation.hardware import Hardware
from federation.job import Job
from federation.network import DensityNetwork
from federation.protocol import Output, Reply, Task
from federation.site_data import SiteData
from federation.training import extract_features, fine_tune

log = logging.getLogger(__name__)

_ROWS_AT_ONCE = 512


@dataclass
class _Prepared:
    """One split's images as inputs, and their features under the backbone that is named."""

    cohort: Cohort
    inputs: DiskRows
    features: DiskRows | None = None
    backbone: bytes = b""


class Learner:
    """A split is fixed when the job first uses it, so that its rounds compare."""

    def __init__(self, job_id: str, job: Job, site: SiteData, scratch: Path) -> None:
        self.job_id = job_id
        self.job = job
        self._site = site
        self._scratch = scratch
        self._hardware = Hardware.best()
        self._network = DensityNetwork(job.architecture, job.stages)
        self._splits: dict[Split, _Prepared] = {}
        log.info("Job %s trains on %s.", job_id, self._hardware)

    def count_patients(self, split: Split) -> int:
        return count_patients(self._prepared(split).cohort)

    def compute(self, task: Task, split: Split, weights: Arrays) -> tuple[Reply, Arrays]:
        self._network.load(weights)
        cohort = self._prepared(split).cohort
        arrays: Arrays = {}
        loss = None
        if task.wants is Output.FEATURE_SUMS:
            arrays = self._sums(weights)
            self._evaluate_alone(weights | ridge.solve(arrays, self.job.ridge))
        elif task.wants is Output.WEIGHTS:
            arrays = self._fine_tune(task.round)
        elif task.wants is Output.LOSS:
            errors = study_scores(cohort, self._scores(split, weights)) - study_grades(cohort)
            loss = float(np.mean(errors**2))
        else:
            arrays = {"counts": self._histogram(split, weights)}
        reply = Reply(
            output=task.wants,
            patients=count_patients(cohort),
            phantoms=any(example.phantom for example in cohort),
            loss=loss,
        )
        return reply, arrays

    def close(self) -> None:
        for prepared in self._splits.values():
            prepared.inputs.close()
            if prepared.features is not None:
                prepared.features.close()

    def _sums(self, weights: Arrays) -> Arrays:
        """Each patient weighs 1, however many images she has."""
        cohort = self._prepared(Split.TRAIN).cohort
        images = Counter(example.patient for example in cohort)
        shares = np.array([1 / images[example.patient] for example in cohort])
        grades = np.array([example.density.grade for example in cohort])
        total = {name: np.zeros(shape) for name, shape in ridge.shapes(self._network.width).items()}
        for rows, features in self._features(Split.TRAIN, weights).batches(_ROWS_AT_ONCE):
            for name, part in ridge.sums(features, grades[rows], shares[rows]).items():
                total[name] += part
        return total

    def _fine_tune(self, round_number: int) -> Arrays:
        prepared, plan = self._prepared(Split.TRAIN), self.job.fine_tuning
        grades = [example.density.grade for example in prepared.cohort]
        seed = self.job.seed * 1009 + round_number
        loss = fine_tune(self._network, prepared.inputs, grades, plan, seed, self._hardware)
        log.info("Job %s, round %d: training loss %.3f.", self.job_id, round_number, loss)
        trained = self._network.weights()
        return {name: trained[name] for name in self._network.trainable(plan.frozen_stages)}

    def _evaluate_alone(self, weights: Arrays) -> None:
        fitted = calibration.fit(
            self._histogram(Split.TRAIN, weights), self._histogram(Split.VALIDATION, weights)
        )
        cohort = self._prepared(Split.TEST).cohort
        result = agreement(cohort, self._scores(Split.TEST, weights), fitted)
        self._site.keep_alone_result(self.job_id, result)

    def _histogram(self, split: Split, weights: Arrays) -> Floats:
        cohort = self._prepared(split).cohort
        scores = study_scores(cohort, self._scores(split, weights))
        return calibration.histogram(scores, study_grades(cohort))

    def _scores(self, split: Split, weights: Arrays) -> Floats:
        features = self._features(split, weights)
        scores = np.empty(len(features))
        for rows, batch in features.batches(_ROWS_AT_ONCE):
            scores[rows] = ridge.scores(batch, weights)
        return scores

    def _features(self, split: Split, weights: Arrays) -> DiskRows:
        """Only a new backbone costs a forward pass. The network already holds these weights."""
        prepared, digest = self._prepared(split), hashlib.sha256()
        for name in sorted(name for name in weights if name.startswith("backbone.")):
            digest.update(weights[name].data)
        if prepared.features is None or prepared.backbone != digest.digest():
            features = DiskRows(self._scratch, (self._network.width,), np.float32)
            for batch in extract_features(self._network, prepared.inputs, self._hardware):
                features.extend(batch)
            if prepared.features is not None:
                prepared.features.close()
            prepared.features, prepared.backbone = features, digest.digest()
        return prepared.features

    def _prepared(self, split: Split) -> _Prepared:
        if split not in self._splits:
            recipe = self.job.recipe
            inputs = DiskRows(self._scratch, (recipe.height, recipe.width), np.uint8)
            cohort = []
            for example in self._site.cohort(self.job_id, split):
                if (picture := self._site.picture(example.picture)) is not None:
                    inputs.extend(preprocess(picture, recipe)[np.newaxis])
                    cohort.append(example)
            self._splits[split] = _Prepared(cohort, inputs)
        return self._splits[split]
