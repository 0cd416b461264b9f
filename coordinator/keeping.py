"""From a job's best round to the model that it leaves."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from birads.split import Split
from coordinator import closed_form
from coordinator.aggregation import Each, Sum
from coordinator.exchange import Exchange
from coordinator.history import History, JobFolder, Kept, Round, round_file
from coordinator.trial import Candidate, evaluate
from federation import ridge
from federation.arrays import Arrays
from federation.job import Job
from federation.network import DensityNetwork
from federation.protocol import Output

SUMS = "sums"
KEPT = "kept"


class Keeping:
    def __init__(
        self,
        job: Job,
        network: DensityNetwork,
        exchange: Exchange,
        folder: JobFolder,
        note: Callable[[str], None],
    ) -> None:
        self._job, self._network, self._exchange = job, network, exchange
        self._folder, self._note = folder, note

    def keep(self, best: Round, validates: bool) -> Kept:
        """Validation patients score the model before a refit takes them in."""
        job, weights = self._job, self._folder.load(round_file(best.number))
        model = Candidate(
            best.number, weights, tuple(best.states.values()), None, None, job.classes
        )
        if job.is_personal and best.states:
            model = self._with_ensemble(model)
        if job.task == "supervised" and not job.classes:
            model = self._calibrated(model)
        if validates and job.is_density:
            evaluate(self._exchange, model, Split.VALIDATION).save(self._folder.evaluation)
        refitted: dict[str, int] = {}
        if job.refit and best.number == 0:
            model, refitted = self._refitted(model)
        self._folder.save(KEPT, model.weights)
        return Kept(
            round=best.number,
            calibration=model.calibration,
            own_calibration=model.own_calibration,
            refitted=refitted,
        )

    def _calibrated(self, model: Candidate) -> Candidate:
        arguments = self._exchange, model.round, model.weights
        has_own = self._job.is_personal and model.states
        own = closed_form.calibrate(*arguments, model.states) if has_own else None
        return replace(model, calibration=closed_form.calibrate(*arguments), own_calibration=own)

    def _with_ensemble(self, model: Candidate) -> Candidate:
        """The mean of linear heads gives the mean of their logits."""
        names, weights = self._network.personal(self._job.fine_tuning), model.weights
        found = Each({name: weights[name].shape for name in names})
        self._exchange.gather(
            Output.HEAD, Split.TRAIN, model.round, {}, found, False, states=model.states
        )
        heads = dict(sorted(found.by_site.items()))
        if heads:
            self._note(f"The ensemble has the own layers of {', '.join(heads)}.")
            mean = {name: np.mean([each[name] for each in heads.values()], 0) for name in names}
            return replace(model, weights=weights | mean, heads=heads)
        if self._job.fine_tuning.batch_norm == "local":
            self._note("No site shares its BatchNorm, so the bundle has the one it started with.")
        if self._job.head.placement != "site":
            return model
        self._note("No site shares its head, so the bundle gets one in closed form.")
        sums = Sum(ridge.shapes(self._network.width, self._job.classes))
        self._exchange.gather(Output.FEATURE_SUMS, Split.TRAIN, model.round, weights, sums)
        solution = closed_form.solve(self._network, sums.total, self._job.ridge)
        return replace(model, weights=weights | closed_form.as_site_head(solution, weights))

    def _refitted(self, model: Candidate) -> tuple[Candidate, dict[str, int]]:
        """The temperature stays, since only patients whom the head has not seen can set it."""
        sums = Sum(ridge.shapes(self._network.width, self._job.classes))
        sums.total = {name: each.copy() for name, each in self._folder.load(SUMS).items()}
        replies = self._exchange.gather(
            Output.FEATURE_SUMS, Split.VALIDATION, 0, model.weights, sums, False, quiet=True
        )
        if not replies:
            return model, {}
        added = {site: reply.patients for site, reply in replies.items()}
        self._note(f"Fitting the head again, with {sum(added.values())} validation patients more.")
        weights: Arrays = model.weights | closed_form.solve(
            self._network, sums.total, self._job.ridge
        )
        fitted = model.calibration and model.calibration.model_copy(
            update={"cut_points": closed_form.calibrate(self._exchange, 0, weights).cut_points}
        )
        return replace(model, weights=weights, calibration=fitted), added


def kept_model(folder: JobFolder, history: History) -> Candidate:
    kept = history.kept
    assert kept is not None
    return Candidate(
        kept.round,
        folder.load(KEPT),
        tuple(history.best.states.values()),
        kept.calibration,
        kept.own_calibration,
        history.job.classes,
    )
