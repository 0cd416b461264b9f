"""A model's predictions for the labelled patients that it was not trained on."""

from functools import cached_property

import numpy as np

from agent.models.lineage import TrainingExposure, adaptation_cohort_name, training_exposure
from agent.models.loading import load_fp32_model
from agent.models.stores import ModelStores
from birads.calibration import Floats
from birads.cohort import Cohort, count_patients, patients_of, sample_patients, sample_studies
from birads.density import GRADES
from birads.errors import RefusedError
from birads.image_scores import ImageScores
from birads.manifest import GRAPH
from birads.split import Split
from inference.adaptation import MAX_LABELLED, MAX_UNLABELLED, HeadFitter, HeadPrior
from inference.cohort_scores import require_finite, score_cohort
from inference.predictions import CohortPredictions

MAX_VALIDATION_PATIENTS = 5000
"""One validation scores a sample of at most this many patients."""

_MIN_PATIENTS_TO_REFIT = 20


class HeldOutEvaluator:
    """Reads the site's labels once, and runs each graph at most once on each image."""

    def __init__(self, site: ModelStores) -> None:
        self._site = site
        self._output_cache: dict[object, dict[str, ImageScores | None]] = {}
        self._exposures: dict[str, TrainingExposure] = {}
        self.backend = ""

    @cached_property
    def labelled(self) -> dict[Split, Cohort]:
        return self._site.cohorts.fit_to_test()

    def exposure(self, model_id: str) -> TrainingExposure:
        if model_id not in self._exposures:
            self._exposures[model_id] = training_exposure(self._site, model_id)
        return self._exposures[model_id]

    def unseen(self, model_id: str) -> Cohort:
        """Return the labelled images of patients that the model was not trained on."""
        exposure = self.exposure(model_id)
        return [
            example
            for split, cohort in self.labelled.items()
            for example in cohort
            if not exposure.has_seen(example.patient, split)
        ]

    def predictions(self, model_id: str, among: Cohort | None = None) -> CohortPredictions:
        """Predict for the unseen patients, or only for those who are also in ``among``.

        Patients that an adapted model's heads were fitted on are scored by cross-validation.
        """
        manifest = self._site.models.manifest(model_id)
        exposure = self.exposure(model_id)
        if exposure.is_adaptation_unrecorded:
            raise RefusedError(
                f"Model {model_id} was adapted at this site, but the record of the patients that "
                "it was fitted on is lost.",
                f"Run `densa model adapt {model_id}` to get a model that can be validated.",
            )
        cohort = self.unseen(model_id)
        if among is not None:
            wanted = patients_of(among)
            cohort = [example for example in cohort if example.patient in wanted]
        cohort, outputs = self.outputs(model_id, sample_patients(cohort, MAX_VALIDATION_PATIENTS))
        probabilities = outputs.probabilities(manifest, cohort)
        was_fitted = np.array([each.patient in exposure.adapted_on for each in cohort], bool)
        if was_fitted.any():
            probabilities[was_fitted] = self._cross_validated(model_id, cohort, outputs)[was_fitted]
        rows = np.flatnonzero(~np.isnan(probabilities[:, 0]))
        scored = [cohort[row] for row in rows]
        return CohortPredictions(scored, probabilities[rows], manifest.dense_line)

    def _cross_validated(self, model_id: str, cohort: Cohort, outputs: ImageScores) -> Floats:
        """Fit the folds on the images and labels that the adaptation used, not on later ones.

        If too few of those patients are left, every probability is NaN.
        """
        name = adaptation_cohort_name(self.exposure(model_id).adaptation or "")
        fitted_on = self._site.frozen_cohorts.relabel(name, self._all_labelled)
        if count_patients(fitted_on) < _MIN_PATIENTS_TO_REFIT:
            return np.full((len(cohort), GRADES), np.nan)
        heads = self._site.models.manifest(model_id).local_heads
        _, fitter = self.fitter(model_id, fitted_on, by_kind=bool(heads and heads.by_kind))
        return fitter.cross_validate(cohort, outputs)

    def adaptation_cohort(self, model_id: str) -> Cohort:
        """Return the labelled studies up to a limit, preferring those of unseen patients."""
        unseen = self.unseen(model_id)
        unseen_patients = patients_of(unseen)
        seen = [each for each in self._all_labelled if each.patient not in unseen_patients]
        return sample_studies([unseen, seen], MAX_LABELLED)

    def fitter(
        self, model_id: str, labelled: Cohort, *, by_kind: bool = True
    ) -> tuple[Cohort, HeadFitter]:
        """Return the readable images of ``labelled`` and `unlabelled`, and a fitter on them."""
        exposure = self.exposure(model_id)
        manifest = self._site.models.manifest(model_id)
        cohort, outputs = self.outputs(model_id, labelled + self.unlabelled)
        unseen_patients = patients_of(self.unseen(model_id))
        seen = exposure.seen | (patients_of(labelled) - unseen_patients)
        return cohort, HeadFitter(cohort, outputs, HeadPrior.of(manifest), seen, by_kind=by_kind)

    def outputs(self, model_id: str, cohort: Cohort) -> tuple[Cohort, ImageScores]:
        """Return the images that can be read, and the FP32 graph's outputs for them."""
        manifest = self._site.models.manifest(model_id)
        cache = self._output_cache.setdefault((manifest.files[GRAPH], manifest.recipe), {})
        missing = [example for example in cohort if example.picture not in cache]
        if missing or not self.backend:
            model = load_fp32_model(self._site, model_id, with_features=True)
            readable, (outputs,) = score_cohort([model], missing, self._site.pictures)
            require_finite(outputs.scores)
            self.backend = self.backend or model.reference.backend
            cache |= dict.fromkeys(each.picture for each in missing)  # None if it is unreadable
            cache |= {each.picture: outputs[np.array([row])] for row, each in enumerate(readable)}
        rows = {example: row for example in cohort if (row := cache[example.picture]) is not None}
        return list(rows), ImageScores.joined(list(rows.values()))

    @cached_property
    def unlabelled(self) -> Cohort:
        """The latest studies of patients without any label, so that none leaks into a fold."""
        labelled_patients = patients_of(self._all_labelled)
        latest = self._site.cohorts.latest(MAX_LABELLED + MAX_UNLABELLED)
        cohort = [example for example in latest if example.patient not in labelled_patients]
        return sample_studies([cohort], MAX_UNLABELLED)

    @property
    def _all_labelled(self) -> Cohort:
        return [example for cohort in self.labelled.values() for example in cohort]
