"""Each method, by what defines it."""

import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from birads.errors import DensaError
from birads.preprocess import preprocess
from birads.split import Split
from coordinator.job_history import JobFolder
from coordinator.strategy import ServerStrategy
from coordinator.task_dispatch import NoQuorumError
from federation.hardware import TrainingDevice
from federation.job_keys import FineTuningConfig
from federation.job_state import JobStateStore
from federation.methods import built_in_method_names, resolve_methods
from federation.methods.base import SiteRound
from federation.methods.fedalign import _lipschitz
from federation.neural_network_factory import build_network
from federation.protocol import OutputKind, Payload, Reply
from federation.training import RoundContext, fine_tune
from federation.training_batch import Batch
from tests.support.local_federation import JOB_ID, LocalSite, hospitals, tiny, train

CPU = TrainingDevice(torch.device("cpu"), torch.float32)
PLAIN_SGD = {"optimiser": "sgd", "momentum": 0, "weight_decay": 0, "augmentation": 0}
PLAIN_SGD |= {"warm_up_steps": 0, "max_gradient_norm": 0}


@pytest.fixture(autouse=True)
def _float32(monkeypatch):
    monkeypatch.setattr(TrainingDevice, "best", lambda: CPU)


class Quadratic(torch.nn.Module):
    """A site whose loss is curvature / 2 times the squared distance from its own optimum."""

    def __init__(self, curvature, optimum, start):
        super().__init__()
        self.curvature, self.optimum = curvature, optimum
        self.x = torch.nn.Parameter(torch.tensor(start))

    def objective(self, images, *_):
        return Batch(images, images, self.curvature / 2 * (self.x - self.optimum) ** 2)

    def trainable(self, _):
        return {"x": self.x}

    def active_batch_norms(self, _):
        return {}

    def after_step(self):
        pass


def _descend(site, methods, steps, received=None, state=None):
    """Return each method's view of the round."""
    plan = FineTuningConfig(steps=steps, learning_rate=0.02, **PLAIN_SGD)
    views = [
        (each, SiteRound(site, {"x": site.x}, {"x": site.x.detach().clone()}, received, state))
        for each in resolve_methods(methods, ()).values()
    ]
    fine_tune(site, np.zeros((1, 1, 1), np.uint8), [0], plan, 0, CPU, RoundContext(methods=views))
    return [view for _, view in views]


def _federate(methods, tmp_path, rounds=25):
    """Two sites. The optimum of their sum, weighted 1 to 3, is (1 * 10 * 0 + 3 * 1 * 13) / 13."""
    job, key = tiny(methods=methods, rounds=rounds), "method:scaffold:"
    strategy = ServerStrategy(job, {"x": (1,)}, {}, {}, tmp_path)
    weights, states = {"x": np.zeros(1, np.float32)}, [{}, {}]
    for number in range(1, rounds + 1):
        updates = strategy.make_aggregator(weights)
        received = {name.removeprefix(key): each for name, each in strategy.broadcast().items()}
        for state, (patients, *shape) in zip(states, [(1, 10, 0), (3, 1, 13)], strict=True):
            site = Quadratic(*shape, weights["x"])
            views = _descend(site, methods, 20, received, state)
            sent = {key + name: each for view in views for name, each in view.sent.items()}
            reply = Reply(output=OutputKind.WEIGHTS, patients=patients)
            assert updates.add("", reply, {"x": site.x.detach().numpy()} | sent) is None
        weights = strategy.step(weights, updates.combined(), number, 4, 4)
    return float(weights["x"][0])


def test_scaffold_reaches_the_optimum_of_a_heterogeneous_quadratic_and_fedavg_drifts(tmp_path):
    assert _federate({"scaffold": {}}, tmp_path) == pytest.approx(3, abs=1e-3)
    assert _federate({}, tmp_path) > 6


@pytest.mark.parametrize("mu", [0, 1, 9])
def test_fedprox_stops_where_its_pull_cancels_the_gradient(mu):
    site = Quadratic(3, 10, [2.0])
    _descend(site, {"fedprox": {"mu": mu}}, 200)
    assert site.x.item() == pytest.approx((3 * 10 + mu * 2) / (3 + mu), abs=1e-3)


def test_one_full_batch_step_of_fedavg_equals_pooled_training(tmp_path):
    plan = PLAIN_SGD | {"batch_size": 1024, "learning_rate": 0.05}
    job = tiny(rounds=1, closed_form=False, fine_tuning=plan, head={"loss": "cross_entropy"})
    sites = {
        "north": LocalSite(tmp_path / "north", (9, 0, 0), seed=1),
        "south": LocalSite(tmp_path / "south", (3, 0, 0), seed=2),
    }
    sites["south"].cohorts[Split.TRAIN] += sites["south"].cohorts[Split.TRAIN][:1] * 3
    pooled = LocalSite(tmp_path / "pooled", (0, 0, 0))
    for name, site in sites.items():
        pooled.pictures |= {name + key: each for key, each in site.pictures.items()}
        pooled.cohorts[Split.TRAIN] += [
            replace(each, picture=name + each.picture, patient=name + each.patient)
            for each in site.cohorts[Split.TRAIN]
        ]
    federated = train(job, sites, tmp_path / "a").weights
    together = train(job, {"pooled": pooled}, tmp_path / "b").weights
    assert abs(federated["head.bias"]).max() > 1e-3
    for name, each in together.items():
        assert federated[name] == pytest.approx(each, abs=1e-6), name


def test_fedopt_is_sgd_with_momentum_and_a_cosine_schedule_and_spares_statistics(tmp_path):
    strategy = ServerStrategy(
        tiny(methods={"fedopt": {}}, rounds=4), {"x": (1,)}, {"v": (1,)}, {}, tmp_path
    )
    weights, x = {"x": np.zeros(1, "f"), "v": np.ones(1, "f")}, torch.zeros(1, requires_grad=True)
    optimiser = torch.optim.SGD([x], 1.0, momentum=0.6)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 4)
    for number, change in enumerate([1.0, -2.0, 0.5, 3.0], 1):
        combined = {"x": np.array([change], "f"), "v": np.array([0.1], "f")}
        weights = strategy.step(weights, combined, number, 1, 1)
        x.grad = torch.tensor([-change])
        optimiser.step()
        schedule.step()
        assert [*weights["x"], *weights["v"]] == pytest.approx([x.item(), 0.1], abs=1e-6)


def test_fedadam_steps_by_the_sign_and_not_the_size(tmp_path):
    options = {"optimiser": "adam", "momentum": 0.9, "learning_rate": 0.01, "epsilon": 1e-9}
    strategy = ServerStrategy(tiny(methods={"fedopt": options}), {"x": (2,)}, {}, {}, tmp_path)
    moved = strategy.step({"x": np.zeros(2, "f")}, {"x": np.array([50, -0.5], "f")}, 1, 1, 1)
    assert moved["x"] == pytest.approx([0.01, -0.01], rel=1e-3)


@pytest.mark.parametrize(
    ("method", "expected"), [("median", 2), ("trimmed_mean", 3), (None, 200_002)]
)
def test_a_faulty_site_moves_the_mean_but_not_a_robust_aggregate(
    method, expected, tmp_path, monkeypatch
):
    monkeypatch.setattr("coordinator.strategy._VALUES_AT_ONCE", 20)
    shapes, job = {"w": (3, 3), "b": (2,)}, tiny(methods={method: {}} if method else {})
    start = {
        name: np.arange(np.prod(each), dtype="f").reshape(each) for name, each in shapes.items()
    }
    updates = ServerStrategy(job, shapes, {}, {}, tmp_path).make_aggregator(start)
    for value in (1, 1e6, 1, 2, 6):
        arrays = {name: each + value * (each + 1) for name, each in start.items()}
        assert updates.add("", Reply(output=OutputKind.WEIGHTS, patients=5), arrays) is None
    for name, each in updates.combined().items():
        assert each == pytest.approx(expected * (start[name] + 1))


def _penalty(method, network, images, state):
    parameters = dict(network.trainable(0))
    site = SiteRound(network, parameters, {}, {}, state)
    method.begin(site)
    grades, plan = torch.zeros(len(images), dtype=torch.long), FineTuningConfig(augmentation=0)
    batch = network.objective(images, grades, plan, torch.Generator())
    penalty = method.penalty(site, batch)
    method.end(site)
    return penalty, batch


@pytest.fixture
def images(tmp_path):
    pictures = LocalSite(tmp_path / "site", (4, 0, 0)).pictures.values()
    return torch.tensor(
        np.stack([preprocess(each, tiny().recipe) for each in pictures])[:, None] / 255
    ).float()


def test_moon_contrasts_the_global_model_with_the_sites_last(images):
    moon = resolve_methods({"moon": {"mu": 2.0}}, ())["moon"]
    network, last, state = build_network(tiny()), build_network(tiny()), {}
    assert _penalty(moon, last, images, state)[0] == 0
    penalty, batch = _penalty(moon, network, images, state)
    alike = torch.cosine_similarity(batch.features, last.features(images))
    expected = -2 * (np.e**2 / (np.e**2 + (alike / 0.5).exp())).log().mean()
    assert penalty.item() == pytest.approx(expected.item(), rel=1e-4)
    penalty.backward()
    assert network.backbone.conv1.weight.grad.abs().max() > 0


def test_fedalign_has_a_gradient_only_if_the_copy_is_slimmer(images):
    network = build_network(tiny(stages=2))
    for width, has_gap in ((1.0, False), (0.25, True)):
        method = resolve_methods({"fedalign": {"width": width}}, ())["fedalign"]
        penalty, batch = _penalty(method, network, images, {})
        assert penalty.item() == pytest.approx(
            0.45 * batch.losses.mean().item() * has_gap, rel=1e-4
        )
        (gradient,) = torch.autograd.grad(penalty, network.backbone.layer2[0].conv1.weight)
        assert (gradient.abs().max() > 0) == has_gap
    assert not any(module._forward_hooks for module in network.modules())


def test_power_iteration_finds_the_largest_singular_value():
    before, after = torch.rand(2, 5, 3, 3), torch.rand(2, 7, 3, 3)
    exact = torch.linalg.matrix_norm(before.flatten(2) @ after.flatten(2).mT / 9, 2)
    assert _lipschitz(before, after, channels_last=False) == pytest.approx(exact, rel=1e-4)


@pytest.mark.slow
def test_all_methods_combine_and_a_restart_of_everything_changes_nothing(tmp_path):
    job = tiny(
        rounds=3,
        methods={
            name: {} for name in built_in_method_names() if name not in ("median", "trimmed_mean")
        },
        head={"loss": "coral", "placement": "both"},
        fine_tuning={"batch_norm": "local"},
        transfer={"top_k": 0.2, "half": True},
    )

    def sites(name):
        found = hospitals(tmp_path / name, "north", "south")
        return {name: site.allow(share_head=True) for name, site in found.items()}

    straight = train(job, sites("a"), tmp_path / "straight")
    interrupted, answers = sites("b"), []

    def crash_after_training(payload):
        """The coordinator dies in round 2, when both sites have trained and saved their state."""
        reply = interrupted["south"].client.answer(payload)
        answers.append(reply.unpack(Reply)[0].output)
        if answers.count(OutputKind.WEIGHTS) == 2:
            raise KeyboardInterrupt
        return reply

    interrupted["south"].answer = crash_after_training
    with pytest.raises(KeyboardInterrupt):
        train(job, interrupted, tmp_path / "resumed")
    for site in interrupted.values():
        site.restart()
    resumed = train(job, interrupted, tmp_path / "resumed")
    assert [each.number for each in JobFolder(tmp_path / "resumed").history().rounds] == [
        0,
        1,
        2,
        3,
    ]
    assert all((resumed.weights[name] == each).all() for name, each in straight.weights.items())
    assert resumed.weights["site_head.weight"].any()
    assert len(list((tmp_path / "b/north/jobs").rglob("*.state"))) <= 2


PLUGIN = """
import pathlib
import densa

pathlib.Path(__file__).with_name("loaded").touch()

class Halt(densa.Method):
    share: float = 0.0

    def step(self, coordinator):
        coordinator.update = {name: each * self.share for name, each in coordinator.update.items()}
"""


def test_a_plugin_runs_only_where_it_is_installed_and_allowed(tmp_path, monkeypatch):
    job = tiny(rounds=1).model_copy(update={"methods": {"halt": {}}})
    sites = hospitals(tmp_path, "north")
    with pytest.raises(NoQuorumError, match="north had not installed"):
        train(job, sites, tmp_path / "job")
    (info := tmp_path / "plugin/halt-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: halt\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[densa.methods]\nhalt = halt_method:Halt\n")
    (info.parent / "halt_method.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(info.parent)
    with pytest.raises(NoQuorumError, match=r"policy\.plugins"):
        train(job, sites, tmp_path / "job")
    assert not (info.parent / "loaded").exists()

    sites["north"].allow(plugins=("halt",))
    model = train(job, sites, tmp_path / "job")
    del sys.modules["halt_method"]
    start = JobFolder(tmp_path / "job").load("round-000")
    assert model.round == 1
    assert all((model.weights[name] == each).all() for name, each in start.items())


def test_a_site_that_has_lost_its_control_variate_is_left_out(tmp_path):
    sites, job = hospitals(tmp_path, "north"), tiny(methods={"scaffold": {}})

    def forgetful(payload):
        JobStateStore(tmp_path / "north/jobs").end(JOB_ID)
        return sites["north"].client.answer(payload)

    sites["north"].answer = forgetful
    assert train(job, sites, tmp_path).round == 1
    assert "north no longer held" in JobFolder(tmp_path).history().ended


def test_a_round_by_steps_must_meet_the_minimum_cohort(tmp_path):
    sites = {"north": LocalSite(tmp_path / "north", (12, 0, 0), min_cohort=10)}
    with pytest.raises(DensaError, match="a round's steps"):
        train(tiny(closed_form=False, fine_tuning={"steps": 1}), sites, tmp_path)
    assert [each["details"]["kind"] for each in sites["north"].audit.entries()] == ["refusal"]


def test_a_round_by_steps_trains_on_that_many_batches(tmp_path):
    train(
        tiny(rounds=1, fine_tuning={"steps": 5, "batch_size": 4}),
        hospitals(tmp_path, "n"),
        tmp_path,
    )
    assert JobFolder(tmp_path).history().rounds[1].images == 20


def test_a_negative_variance_is_refused(tmp_path):
    updates = ServerStrategy(tiny(), {}, {"bn.running_var": (1,)}, {}, tmp_path).make_aggregator({})
    reply, arrays = Payload.pack(
        Reply(output=OutputKind.WEIGHTS), {"bn.running_var": -np.ones(1)}
    ).unpack(Reply)
    assert updates.add("", reply, arrays) == "a variance is negative"
