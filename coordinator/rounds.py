"""One job from start to end: closed form, FedAvg, the best round, and its bundle to the sites."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch

from birads import calibration
from birads.density import GRADES
from birads.errors import DensaError
from birads.manifest import Calibration, Training
from birads.split import Split
from coordinator.aggregation import Average, Losses, Sum
from coordinator.bundling import make_bundle
from coordinator.exchange import Exchange, NoQuorumError
from coordinator.sites import Sites
from enrollment.keys import PrivateKey
from federation import ridge
from federation.arrays import Arrays
from federation.job import Job
from federation.network import DensityNetwork
from federation.protocol import Output, Reply
from store import files


@dataclass(frozen=True)
class _Round:
    number: int
    weights: Arrays
    losses: Losses


class Rounds:
    """``folder`` gets every round's weights and, as ``model``, the bundle."""

    def __init__(
        self, job_id: str, job: Job, sites: Sites, folder: Path, note: Callable[[str], None]
    ) -> None:
        self._job = job
        self._exchange = Exchange(job_id, job, sites, note)
        self._folder = folder
        self._note = note
        self._trained_on: dict[str, Reply] = {}
        torch.manual_seed(job.seed)
        self._network = DensityNetwork(job.architecture, job.stages)
        folder.mkdir(parents=True, exist_ok=True)

    def run(self, pretrained: Arrays | None, bundle_key: PrivateKey) -> str:
        """Return the id of the model."""
        if pretrained is not None:
            self._network.load_backbone(pretrained)
        best = self._best_round()
        self._note(f"Keeping round {best.number}. Calibrating and exporting it.")
        self._network.load(best.weights)
        training = Training(
            job=self._job.model_dump(mode="json"),
            round=best.number,
            validation_loss=best.losses.mean(),
            patients={site: reply.patients for site, reply in self._trained_on.items()},
            phantoms=any(reply.phantoms for reply in self._trained_on.values()),
            feature_mean=best.weights["feature_mean"].tolist(),
            feature_deviation=best.weights["feature_deviation"].tolist(),
        )
        fitted = self._calibrate(best)
        model_id, bundle = make_bundle(self._network, self._job, fitted, training, bundle_key)
        files.write_folder(self._folder / "model", bundle)
        arrays = {name: np.frombuffer(data, np.uint8) for name, data in bundle.items()}
        receipts = self._exchange.gather(
            Output.RECEIPT, None, best.number, arrays, Sum({}), needs_quorum=False
        )
        self._note(f"Model {model_id} has reached {', '.join(receipts) or 'no site'}.")
        return model_id

    def _best_round(self) -> _Round:
        best = latest = self._conclude(0, "closed form", self._closed_form())
        if self._job.rounds and best.losses.mean() is None:
            self._note("No site can validate, so no later round could be chosen over this one.")
            return best
        for number in range(1, self._job.rounds + 1):
            try:
                weights = self._fedavg(number, latest.weights)
            except NoQuorumError as error:
                self._note(f"Fine-tuning ends early. {error.problem}")
                break
            latest = self._conclude(number, "FedAvg", weights)
            if latest.losses.beats(best.losses):
                best = latest
        return best

    def _closed_form(self) -> Arrays:
        weights, sums = self._network.weights(), Sum(ridge.shapes(self._network.width))
        self._trained_on |= self._exchange.gather(
            Output.FEATURE_SUMS, Split.TRAIN, 0, weights, sums
        )
        with np.errstate(all="ignore"):
            head = ridge.solve(sums.total, self._job.ridge)
        if not all(np.isfinite(each).all() for each in head.values()):
            raise DensaError(
                f"The sums from {', '.join(self._trained_on)} have no solution.",
                "Check that every site runs the same release of Densa.",
            )
        return weights | head

    def _fedavg(self, number: int, weights: Arrays) -> Arrays:
        trainable = self._network.trainable(self._job.fine_tuning.frozen_stages)
        average = Average({name: weights[name].shape for name in trainable})
        self._trained_on |= self._exchange.gather(
            Output.WEIGHTS, Split.TRAIN, number, weights, average
        )
        return weights | average.mean()

    def _conclude(self, number: int, method: str, weights: Arrays) -> _Round:
        path = self._folder / f"round-{number:03d}.safetensors"
        files.write(path, safetensors.numpy.save(weights, {"format": "1"}))
        losses = Losses()
        replies = self._exchange.gather(
            Output.LOSS, Split.VALIDATION, number, weights, losses, needs_quorum=False
        )
        patients = sum(reply.patients for reply in replies.values())
        found = f"{losses.mean():.3f} on {patients} patients" if replies else "unknown"
        self._note(f"Round {number} of {self._job.rounds} ({method}): validation loss {found}.")
        return _Round(number, weights, losses)

    def _calibrate(self, best: _Round) -> Calibration:
        def histogram(split: Split) -> calibration.Floats:
            total = Sum({"counts": (GRADES, calibration.BINS)}, counted=True)
            self._exchange.gather(
                Output.HISTOGRAM, split, best.number, best.weights, total, split is Split.TRAIN
            )
            return total.total["counts"]

        return calibration.fit(histogram(Split.TRAIN), histogram(Split.VALIDATION))
