import numpy as np
import pytest
import safetensors.numpy
import torch

from birads.model_input import as_batch
from birads.preprocess import preprocess
from birads.split import Split
from coordinator import closed_form
from coordinator.evaluation import FederatedEvaluation
from coordinator.job_history import JobFolder
from federation.heads import LinearHead
from federation.job_keys import HeadConfig
from federation.local_round import _sample_weights
from federation.neural_network_factory import build_network
from inference.model import Model
from tests.support.local_federation import LocalSite, hospitals, run_job, tiny, train

GRADES = torch.arange(4)


@pytest.mark.parametrize("loss", ["squared_error", "cross_entropy", "focal", "coral"])
def test_a_ridge_solution_reads_alike_under_each_head(loss):
    head = LinearHead(1, HeadConfig(loss=loss), None)
    found = head.from_ridge_solution(
        {"head.weight": np.ones((1, 1), "f"), "head.bias": np.ones(1, "f")}
    )
    head.load_state_dict({name[5:]: torch.tensor(each) for name, each in found.items()})
    logits = head(GRADES[:, None] - 1.0)
    assert head.read_out(logits).tolist() == pytest.approx([0, 1, 2, 3], abs=0.1)
    assert (head.loss(logits, GRADES) < head.loss(logits, GRADES.roll(1))).all()


def test_coral_asks_each_boundary_and_shares_one_row_of_weights():
    head = LinearHead(5, HeadConfig(loss="coral"), None)
    logits = torch.tensor([[2.0, 1.0, -1.0]])
    expected = -torch.tensor([2.0, 1.0, 1.0]).sigmoid().log().sum()
    assert head.loss(logits, torch.tensor([2])).item() == pytest.approx(expected.item())
    assert (head.weight.shape, head.bias.shape) == ((1, 5), (3,))


def test_the_focal_loss_discounts_what_is_easy_and_weighs_classes_alike(tmp_path):
    logits, chance = torch.tensor([[0.7, 0.1, 0.1, 0.1]] * 2).log(), np.array([0.7, 0.1])
    found = LinearHead(1, HeadConfig(loss="focal"), None).loss(logits, torch.tensor([0, 1]))
    assert found.tolist() == pytest.approx(-((1 - chance) ** 2) * np.log(chance), rel=1e-5)
    cohort = LocalSite(tmp_path / "site", (6, 0, 0)).cohorts[Split.TRAIN]
    shares = _sample_weights(cohort, tiny(head={"loss": "focal"}))
    assert np.bincount([each.grade for each in cohort], shares) == pytest.approx([1.5] * 4)


def _sent(site):
    return [entry["details"]["kind"] for entry in site.audit.entries("sent")]


@pytest.mark.slow
def test_a_site_serves_its_own_head_and_one_that_did_not_train_the_ensemble(tmp_path):
    sites = hospitals(tmp_path, "north", "south", "outside")
    for name, site in sites.items():
        site.allow(share_head=True, trains=name != "outside")
    job = tiny(head={"placement": "site"}, fine_tuning={"learning_rate": 0.01})
    bundle, _ = run_job(job, sites, tmp_path)

    picture = sites["outside"].pictures["test1"]
    own = [Model(sites[name].own_bundle).score(picture) for name in ("north", "south")]
    assert abs(own[0] - own[1]) > 1e-3
    assert Model(bundle).score(picture) == pytest.approx(np.mean(own), abs=1e-4)
    assert sites["north"].own_bundle.manifest.parent == bundle.manifest.id
    assert (sites["outside"].own_bundle, sites["outside"].bundle) == (None, bundle)
    assert set(_sent(sites["outside"])) == {"refusal", "metrics", "confusion", "receipt"}

    later, images = build_network(tiny()), as_batch(preprocess(picture, job.recipe)[None])
    later.load_backbone(safetensors.numpy.load(bundle.files["weights.safetensors"]))
    assert later(torch.tensor(images))[0].item() == pytest.approx(np.mean(own), abs=1e-4)

    evaluation = FederatedEvaluation.load(JobFolder(tmp_path).evaluation)
    outside = evaluation.scope.sites["outside"]
    assert (outside.external, outside.patients) == (True, 16)
    assert evaluation.arrays["*/study/confusion"].sum() == 8
    assert sum(name.startswith("crossed:") for name in evaluation.arrays) == 9
    own_here = evaluation.arrays["crossed:north/north"]
    assert (own_here == evaluation.arrays["north/study/confusion"]).all()


def test_own_layers_stay_unless_the_policy_lets_them_leave(tmp_path):
    sites, left = hospitals(tmp_path, "north", "south"), []
    for site in sites.values():

        def answer(payload, site=site):
            reply = site.client.answer(payload)
            left.extend(safetensors.numpy.load(reply.arrays))
            return reply

        site.answer = answer
    job, notes = tiny(head={"placement": "site"}, fine_tuning={"batch_norm": "local"}), []
    train(job, sites, tmp_path, notes.append)
    assert "backbone.conv1.weight" in left
    assert [name for name in left if "head" in name or ".bn" in name] == []
    assert any("one in closed form" in note for note in notes)


def test_shared_batch_norm_travels_and_frozen_stays(tmp_path):
    for kind, moves in (("shared", True), ("frozen", False)):
        job = tiny(rounds=1, fine_tuning={"batch_norm": kind})
        weights = train(job, hospitals(tmp_path / kind, "north"), tmp_path / kind).weights
        assert weights["backbone.bn1.running_mean"].any() == moves


def test_a_solution_under_another_standardisation_becomes_a_sites_head():
    network, random = build_network(tiny(head={"placement": "site"})), np.random.default_rng(0)
    keys = ("feature_mean", "feature_deviation", "head.weight", "head.bias")
    first, second = (
        network.weights()
        | {key: 1 + random.random(network.weights()[key].shape, "f") for key in keys}
        for _ in range(2)
    )
    features, scores = torch.rand(3, network.width), []
    for weights in (second, first | closed_form.as_site_head(second, first)):
        network.load(weights)
        scores.append(network.read_out(features).tolist())
    assert scores[1] == pytest.approx(scores[0], rel=1e-4)
