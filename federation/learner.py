"""A site's computations for one job."""

import hashlib
import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from birads import calibration
from birads.calibration import Floats
from birads.cohort import Cohort
from birads.metrics import agreement
from birads.split import Split
from birads.study import study_grades, study_scores
from federation import ridge
from federation.arrays import Arrays
from federation.disk_rows import DiskRows
from federation.hardware import Hardware
from federation.job_keys import Job
from federation.local_round import Trained, patient_shares, train_round
from federation.methods.base import Method
from federation.network import build_network
from federation.prepared import Cache, Prepared
from federation.protocol import METHODS, Task
from federation.refusals import DeclinedError, Refusal
from federation.site_data import SiteData

log = logging.getLogger(__name__)

_ROWS_AT_ONCE = 512


class Learner:
    """A split is fixed when the job first uses it, so that its rounds compare."""

    def __init__(
        self,
        job_id: str,
        job: Job,
        site: SiteData,
        settle: Callable[[Split, Cohort], Cohort],
        scratch: Path,
        cache: Path | None = None,
    ) -> None:
        self.job_id = job_id
        self.job = job
        self.network = build_network(job)
        self._site = site
        self._settle = settle
        self._scratch = scratch
        self._cache = Cache(cache)
        self._hardware = Hardware.best()
        self._splits: dict[Split, Prepared] = {}
        self._backbone, self._is_start = "", False
        log.info("Job %s trains on %s.", job_id, self._hardware)

    def cohort(self, split: Split) -> Cohort:
        return self._prepared(split).cohort

    def load(self, arrays: Arrays, personal: Arrays, round_number: int) -> None:
        """Take on the coordinator's weights, and over them the site's own."""
        weights = {name: each for name, each in arrays.items() if not name.startswith(METHODS)}
        self.network.load(weights := weights | personal)
        design = {"architecture", "stages", "pooling", "companion", "recipe"}
        digest = hashlib.sha256(self.job.model_dump_json(include=design).encode())
        for name in sorted(weights):
            if name.startswith(("backbone.", "companion.")):
                digest.update(weights[name].data)
        self._backbone, self._is_start = digest.hexdigest(), round_number == 0

    def train(
        self, task: Task, arrays: Arrays, state: Arrays, methods: dict[str, Method], began: float
    ) -> Trained:
        prepared = self._prepared(Split.TRAIN)
        trained = train_round(
            self.network, prepared, task, arrays, state, methods, self._hardware, began
        )
        log.info("Job %s, round %d: training loss %.3f.", self.job_id, task.round, trained.loss)
        _require_finite(trained.loss, *trained.update.values(), *trained.state.values())
        return trained

    def sums(self, split: Split) -> Arrays:
        cohort, classes = self.cohort(split), self.job.classes
        shares, grades = np.array(patient_shares(cohort)), np.array([each.grade for each in cohort])
        shapes = ridge.shapes(self.network.width, classes)
        total = {name: np.zeros(shape) for name, shape in shapes.items()}
        for rows, features in self._features(split).batches(_ROWS_AT_ONCE):
            wanted = np.eye(classes)[grades[rows]] if classes else grades[rows]
            for name, part in ridge.sums(features, wanted, shares[rows]).items():
                total[name] += part
        return total

    def loss(self, split: Split) -> float:
        """The squared error of each study's score, or of each image's probabilities."""
        cohort, scores = self.cohort(split), self.scores(split)
        if self.job.classes:
            wanted = np.eye(self.job.classes)[[example.grade for example in cohort]]
            return float(((scores - wanted) ** 2).sum(axis=1).mean())
        return float(np.mean((study_scores(cohort, scores) - study_grades(cohort)) ** 2))

    def histogram(self, split: Split, head: Arrays | None = None) -> Floats:
        cohort = self.cohort(split)
        scores = study_scores(cohort, self.scores(split, head))
        return calibration.histogram(scores, study_grades(cohort))

    def probabilities(self, task: Task, split: Split) -> Floats:
        if self.job.classes:
            return self.scores(split)
        fitted = task.calibration or calibration.fit(
            self.histogram(Split.TRAIN), self.histogram(Split.VALIDATION)
        )
        return calibration.probabilities(self.scores(split), fitted)

    def evaluate_alone(self, sums: Arrays) -> None:
        """Keep, on site, how the closed form does with this site's patients only."""
        head = ridge.solve(sums, self.job.ridge)
        fitted = calibration.fit(
            self.histogram(Split.TRAIN, head), self.histogram(Split.VALIDATION, head)
        )
        result = agreement(self.cohort(Split.TEST), self.scores(Split.TEST, head), fitted)
        self._site.keep_alone_result(self.job_id, result)

    @torch.no_grad()
    def scores(self, split: Split, head: Arrays | None = None) -> Floats:
        """Under the network's own heads, or else under a ridge solution."""
        features, classes = self._features(split), self.job.classes
        scores = np.empty((len(features), classes) if classes else len(features))
        for rows, batch in features.batches(_ROWS_AT_ONCE):
            if head:
                scores[rows] = ridge.scores(batch, head)
            else:
                tensor = torch.tensor(batch, device=self.network.feature_mean.device)
                scores[rows] = self.network.read_out(tensor).cpu().numpy()
        _require_finite(scores)
        return scores

    def close(self) -> None:
        for prepared in self._splits.values():
            prepared.close()

    def _features(self, split: Split) -> DiskRows:
        prepared = self._prepared(split)
        return prepared.features(self.network, self._backbone, self._hardware, self._is_start)

    def _prepared(self, split: Split) -> Prepared:
        """A picture that turns out to be damaged changes the cohort, which must settle again."""
        cohort = [] if split in self._splits else self._settle(split, self._select(split))
        while split not in self._splits:
            prepared = Prepared(
                cohort, self._site.picture, self.job.recipe, self._scratch, self._cache
            )
            is_whole = len(prepared.cohort) == len(cohort)
            cohort = cohort if is_whole else self._settle(split, prepared.cohort)
            if len(cohort) == len(prepared.cohort):
                self._splits[split] = prepared
            else:
                prepared.close()
        return self._splits[split]

    def _select(self, split: Split) -> Cohort:
        if self.job.task == "dino":
            return self._site.unlabelled(self.job_id) if split is Split.TRAIN else []
        if self.job.cohort:
            return self._site.frozen_cohort(self.job_id, split, self.job.cohort)
        return self._site.cohort(self.job_id, split)


def _require_finite(*values: Floats | float) -> None:
    if not all(np.isfinite(each).all() for each in values):
        raise DeclinedError(
            Refusal.DIVERGED, "Training has diverged.", "Lower the job's learning rate."
        )
