"""Run the rounds of one job. An interrupted job resumes from the files in its folder."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from birads.errors import DensaError
from birads.split import Split
from coordinator import closed_form, finalisation
from coordinator.aggregation import LossAggregator, SumAggregator
from coordinator.finalisation import ModelFinaliser, load_final_model
from coordinator.job_history import (
    JobFolder,
    JobHistory,
    RoundRecord,
    round_file,
    shared_head_file,
    sums_file,
)
from coordinator.job_participation import JobParticipation
from coordinator.model_scoring import TrainedModel
from coordinator.private_training import PrivateTraining
from coordinator.site_transport import SiteTransport
from coordinator.strategy import ServerStrategy
from coordinator.task_dispatch import NoQuorumError, TaskDispatcher
from enrollment.keys import PrivateKey
from federation import ridge
from federation.arrays import Arrays, serialise_versioned_arrays
from federation.dino import teacher_backbone_weights
from federation.job import Job
from federation.neural_network_factory import build_network
from federation.protocol import OutputKind, Reply
from store import files

_OUT_OF_TIME = "The job's working_seconds are used up."


class FederatedTrainer:
    """Trains one job. ``folder`` gets every round's weights, and the bundle as ``model``.

    With ``is_experiment``, it stores only the rounds that it may still need, skips the evaluation
    on validation patients, and fails if any site fails.
    """

    def __init__(
        self,
        job_id: str,
        job: Job,
        sites: SiteTransport,
        folder: Path,
        note: Callable[[str], None],
        *,
        is_experiment: bool = False,
        participation: JobParticipation | None = None,
    ) -> None:
        job = job.with_masks(masked=job.is_masked)  # an `auto` that nobody has decided is off
        self.dispatcher = TaskDispatcher(job_id, job, sites, note, participation)
        self._job = job
        self._note = note
        self._is_experiment = is_experiment
        self._folder = JobFolder(folder)
        self._history = self._folder.history() or JobHistory(job=job)
        self._started_at = time.monotonic()
        self.dispatcher.evaluators |= set(self._history.evaluators)
        self.dispatcher.holders = self._history.holders
        self.dispatcher.strict = is_experiment
        if self._history.rounds:
            latest = self._history.rounds[-1]
            note(f"Resuming after round {latest.number}.")
            self._started_at -= latest.seconds
            self.dispatcher.bytes_from_sites = latest.bytes_from_sites
            self.dispatcher.bytes_to_sites = latest.bytes_to_sites
        torch.manual_seed(job.seed)
        self._network = build_network(job)
        folder.mkdir(parents=True, exist_ok=True)

    def run(
        self,
        pretrained: Arrays | None,
        bundle_key: PrivateKey,
        companion: Arrays | None = None,
        *,
        distribute_bundle: bool = True,
    ) -> str | None:
        """Train, sign and distribute the model, and return its id. DINO makes only a backbone."""
        model = self.train(pretrained, companion)
        model_id = None
        bundle: dict[str, bytes] = {}
        if self._job.is_density:
            model_id, bundle = finalisation.make_signed_bundle(
                self._network, model, self._history, bundle_key
            )
            files.write_folder(self._folder.bundle, bundle)
        reached = finalisation.announce_job_end(
            self.dispatcher, model, bundle if distribute_bundle else {}
        )
        if model_id and distribute_bundle:
            names = ", ".join(reached) or "no site"
            self.dispatcher.participation.note(f"Model {model_id} has reached {names}.")
        return model_id

    def train(self, pretrained: Arrays | None, companion: Arrays | None = None) -> TrainedModel:
        if self._history.kept is None:
            if pretrained is not None:
                self._network.load_backbone(pretrained)
            if companion is not None:
                self._network.load_companion(companion)
            if self._job.privacy:
                self._train_privately()
                return load_final_model(self._folder, self._history)
            if self._job.closed_form and not self._history.rounds:
                self._run_closed_form_round(0, self._network.weights())
            if ended := self._fine_tune():
                if not self._history.rounds:
                    raise DensaError(
                        f"No round was completed. {ended}", "Fix the cause, and resume the job."
                    )
                self._note(ended)
            self._refit_head()
            best = self._history.best
            self._note(f"Keeping round {best.number}.")
            finaliser = ModelFinaliser(
                self._job, self._network, self.dispatcher, self._folder, self._note
            )
            final = finaliser.finalise(best, evaluate=not self._is_experiment)
            self._update_history(ended=ended, kept=final)
            self._folder.delete("methods-*")
        model = load_final_model(self._folder, self._history)
        if self._job.task == "dino":
            files.write(
                self._folder.backbone,
                serialise_versioned_arrays(teacher_backbone_weights(model.weights)),
            )
        return model

    def _train_privately(self) -> None:
        self._update_history()  # a job that resumes must keep its keys, such as its masks
        training = PrivateTraining(
            self._job, self.dispatcher, self._folder, self._network.weights()
        )
        final = training.run()
        record = RoundRecord(
            number=0,
            method="closed form with differential privacy",
            losses={},
            states={},
            seconds=time.monotonic() - self._started_at,
            bytes_from_sites=self.dispatcher.bytes_from_sites,
            bytes_to_sites=self.dispatcher.bytes_to_sites,
            own_heads=final.own_heads,
        )
        self._folder.save(finalisation.FINAL_WEIGHTS_FILE, training.weights)
        self._update_history(
            rounds=(record,),
            patients=dict.fromkeys(sorted(training.trained), 0),
            phantoms=any(training.trained.values()),
            kept=final,
        )
        self._note(f"Round 0 ({record.method}).")

    def _run_closed_form_round(self, number: int, weights: Arrays) -> None:
        job = self._job
        own_heads: dict[str, str] = {}
        sums = SumAggregator(ridge.sum_shapes(self._network.width, job.classes))
        replies = self.dispatcher.gather(
            OutputKind.FEATURE_SUMS, Split.TRAIN, number, weights, sums
        )
        if job.refit or job.refits_head:
            self._folder.save(sums_file(number), sums.total)
        weights = weights | closed_form.solve_global_head(self._network, sums.total, job.ridge)
        if job.has_site_heads:
            shared, sites = closed_form.fit_shared_head(
                self.dispatcher, job, number, weights, replies
            )
            self._folder.save(shared_head_file(number), shared)
            own_heads = closed_form.fit_site_heads(
                self.dispatcher,
                Split.TRAIN,
                number,
                weights,
                shared,
                sites,
                self._states_to_retain(),
            )
        method = f"{self._history.rounds[-1].method}, then closed form" if number else "closed form"
        self._complete_round(number, method, weights, replies, {}, own_heads)

    def _refit_head(self) -> None:
        """Solve the heads on the last round's backbone. Without a quorum, round 0 is kept."""
        last = self._history.rounds[-1]
        if self._job.refits_head and last.number and last.own_heads is None:
            try:
                self._run_closed_form_round(last.number, self._folder.load(round_file(last.number)))
            except NoQuorumError as error:
                self._note(f"The heads cannot be solved again. {error.problem}")

    def _states_to_retain(self) -> tuple[str, ...]:
        """Return the states that the sites must keep, because the job may still need them."""
        if not self._history.rounds:
            return ()
        return (
            *self._history.best.served_states.values(),
            *self._history.rounds[-1].states.values(),
        )

    def _fine_tune(self) -> str | None:
        """Run the remaining rounds. Return why they ended early, if they did."""
        job = self._job
        done = self._history.rounds
        first = done[-1].number + 1 if done else 1
        if first > job.rounds or (first > 1 and done[-1].own_heads is not None):
            return None
        if job.closed_form and (reason := self._reason_to_skip_fine_tuning()):
            return reason
        weights = self._folder.load(round_file(first - 1)) if done else self._network.weights()
        if job.refits_head and first == 1:
            sums = self._folder.load(sums_file(0))
            weights = closed_form.with_backbone_only_head(self._network, sums, job.ridge, weights)
        parameters, statistics = (
            {name: weights[name].shape for name in names}
            for names in self._network.shared(job.fine_tuning)
        )
        state = self._folder.load(f"methods-{first - 1}") if done else {}
        strategy = ServerStrategy(job, parameters, statistics, state, self._folder.path)
        for number in range(first, job.rounds + 1):
            try:
                if (new_weights := self._run_round(number, weights, strategy)) is None:
                    return _OUT_OF_TIME
            except NoQuorumError as error:
                if self._seconds_left() <= 0:
                    return _OUT_OF_TIME
                return f"Training ends early. {error.problem}"
            weights = new_weights
        return None

    def _reason_to_skip_fine_tuning(self) -> str | None:
        if self._job.never_fine_tunes:
            return "No fine-tuning: the job keeps the backbone frozen."
        patients = sum(self._history.patients.values())
        minimum = self._job.fine_tuning.min_patients
        if patients < minimum:
            return (
                f"No fine-tuning: {patients} patients are fewer than its min_patients, {minimum}."
            )
        if self._job.keep == "best" and not self._history.rounds[0].losses:
            return "No site can validate, so no later round could be chosen over this one."
        return None

    def _run_round(self, number: int, weights: Arrays, strategy: ServerStrategy) -> Arrays | None:
        """Run one round and return the new weights, or None if the job's time ran out first."""
        if self._seconds_left() <= 0:
            return None
        updates = strategy.make_aggregator(weights)
        done = self._history.rounds
        replies = self.dispatcher.gather(
            OutputKind.WEIGHTS,
            Split.TRAIN,
            number,
            weights | strategy.broadcast(),
            updates,
            seconds=max(min(self._seconds_left(), self._job.round_seconds), 0),
            states=tuple(done[-1].states.values()) if done else (),
            spared=self._states_to_retain(),
        )
        if self.dispatcher.faults and self._seconds_left() <= 0:
            return None
        patients = {site: reply.patients for site, reply in replies.items()}
        all_patients = sum((self._history.patients | patients).values())
        new_weights = strategy.step(
            weights, updates.combined(), number, sum(patients.values()), all_patients
        )
        self._complete_round(number, strategy.title, new_weights, replies, strategy.state)
        return new_weights

    def _complete_round(
        self,
        number: int,
        method: str,
        weights: Arrays,
        replies: dict[str, Reply],
        state: Arrays,
        own_heads: dict[str, str] | None = None,
    ) -> None:
        """Validate and save a round. ``own_heads`` is None unless it was in closed form."""
        history = self._history
        losses = LossAggregator()
        loss_text = ""
        states = history.rounds[-1].states if history.rounds else {}
        states = states | {site: reply.state for site, reply in replies.items() if reply.state}
        self.dispatcher.holders |= {state: site for site, state in states.items()}
        if self._job.task == "supervised" and (own_heads is not None or not self._job.refits_head):
            self.dispatcher.gather(
                OutputKind.LOSS,
                Split.VALIDATION,
                number,
                weights,
                losses,
                needs_quorum=False,
                states=tuple((own_heads or states).values()),
            )
            patients = sum(count for _, count in losses.by_site.values())
            mean = losses.mean()
            loss_text = ": validation loss " + (
                "unknown" if mean is None else f"{mean:.3f} on {patients} patients"
            )
        # A closed form after the last round replaces that round's record, and keeps its counts.
        earlier = [each for each in history.rounds if each.number != number]
        replaced = history.rounds[len(earlier) :]
        record = RoundRecord(
            number=number,
            method=method,
            losses=dict(sorted(losses.by_site.items())),
            states=states,
            seconds=time.monotonic() - self._started_at,
            bytes_from_sites=self.dispatcher.bytes_from_sites,
            bytes_to_sites=self.dispatcher.bytes_to_sites,
            images=sum(each.images for each in replies.values())
            + sum(each.images for each in replaced),
            training_seconds=sum(each.seconds for each in replies.values())
            + sum(each.training_seconds for each in replaced),
            own_heads=own_heads,
        )
        self._folder.save(round_file(number), weights)
        self._folder.save(f"methods-{number}", state)
        self._update_history(
            rounds=(*earlier, record),
            patients=history.patients | {site: reply.patients for site, reply in replies.items()},
            phantoms=history.phantoms or any(reply.phantoms for reply in replies.values()),
        )
        self._folder.delete("methods-*", keep=(f"methods-{number}",))
        if self._is_experiment:
            self._folder.delete(
                "round-*", keep=(round_file(number), round_file(self._history.best.number))
            )
        of_all = f" of {self._job.rounds}" if self._job.rounds else ""
        self._note(f"Round {number}{of_all} ({method}){loss_text}.")

    def _update_history(self, **changes: Any) -> None:
        changes["evaluators"] = tuple(sorted(self.dispatcher.evaluators))
        self._history = self._history.model_copy(update=changes)
        self._folder.save_history(self._history)

    def _seconds_left(self) -> float:
        return self._job.working_seconds - (time.monotonic() - self._started_at)
