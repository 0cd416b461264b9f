"""A shared head and each site's own, the closed form after fine-tuning, and the cut points."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from birads import calibration
from birads.density import Density
from birads.errors import InputError
from birads.model_input import as_batch
from birads.preprocess import preprocess
from birads.split import Split
from coordinator.job_history import JobFolder
from coordinator.rounds import FederatedTrainer
from federation import ridge
from federation.job import load_job
from federation.job_keys import SiteHeadsConfig
from federation.learner import LocalLearner
from federation.neural_network import DensityNetwork
from federation.neural_network_factory import build_network
from federation.protocol import OutputKind, Payload, Reply, Task
from inference.model import Model
from tests.support.local_federation import (
    JOB_ID,
    LocalSites,
    hospitals,
    run_job,
    tiny,
    train,
    without_onnx_export,
)

PLAN = SiteHeadsConfig(shared_penalty=0.5, own_penalty=2)
WIDTH = 6


def _site(seed, patients, offset=0.0):
    random = np.random.default_rng(seed)
    features = random.normal(seed, 1 + seed, (patients, WIDTH))
    grades = features @ np.linspace(0, 0.3, WIDTH) + offset + random.normal(0, 0.1, patients)
    return features, grades, random.uniform(0.3, 1, patients)


def _heads(sites):
    sums = [ridge.compute_feature_sums(*each) for each in sites]
    scaling = ridge.solve({name: sum(each[name] for each in sums) for name in sums[0]}, 1)
    reduced = [ridge.eliminate_site_head(each, scaling, PLAN) for each in sums]
    shared = ridge.solve_shared_head(
        {name: sum(e[name] for e in reduced) for name in sums[0]}, PLAN
    )
    return [scaling | ridge.solve_site_head(each, scaling, shared, PLAN) for each in sums]


def test_totals_of_reduced_sums_give_the_heads_of_one_regression_over_all_patients():
    sites = [_site(0, 40), _site(1, 5, 1), _site(2, 90, -1)]
    heads, size = _heads(sites), WIDTH + 1
    designs = []
    for number, (features, _, _) in enumerate(sites):
        standard = (features - heads[0]["feature_mean"]) / heads[0]["feature_deviation"]
        rows = np.pad(standard, ((0, 0), (0, 1)), constant_values=1)
        designs.append(np.hstack([rows, *(rows * (other == number) for other in range(3))]))
    design, grades = np.vstack(designs), np.concatenate([each[1] for each in sites])
    weighted = design.T * np.concatenate([each[2] for each in sites])
    penalties = [0.5 * WIDTH] * WIDTH + [0] + ([2 * WIDTH] * WIDTH + [3]) * 3
    assert len(penalties) == 4 * size
    solution = np.linalg.solve(weighted @ design + np.diag(penalties), weighted @ grades)
    for (features, _, _), head, own in zip(sites, heads, designs, strict=True):
        assert ridge.scores(features, head) == pytest.approx(own @ solution, abs=1e-4)


def test_a_small_site_borrows_and_a_large_one_loses_nothing():
    sites = [_site(0, 8), _site(0, 2000), _site(1, 2000, -0.5)]
    errors = []
    for at, (features, grades, _) in ((0, _site(0, 500)), (1, _site(0, 500))):
        heads = _heads(sites)[at], _heads([sites[at]])[0]
        errors.append([np.mean((ridge.scores(features, each) - grades) ** 2) for each in heads])
    assert errors[0][0] < errors[0][1] / 2
    assert errors[1][0] < errors[1][1] * 1.05


def _relabelled(site):
    """As by radiologists who call every breast denser."""
    for split, cohort in site.cohorts.items():
        site.cohorts[split] = [replace(e, density=Density("bcdd"[e.grade])) for e in cohort]


def _watched(sites):
    """Every reply's kind and the names of its arrays."""
    left = []
    for site in sites.values():

        def answer(payload, site=site):
            reply = site.client.answer(payload)
            header, arrays = reply.unpack(Reply)
            left.append((header.output, sorted(arrays)))
            return reply

        site.answer = answer
    return left


@pytest.mark.slow
def test_each_site_gets_its_own_head_which_never_leaves_and_a_new_site_the_global_one(tmp_path):
    sites = hospitals(tmp_path, "north", "south", "outside", patients=(24, 8, 4))
    _relabelled(sites["south"])
    for name, site in sites.items():
        site.allow(share_head=True, trains=name != "outside")
    left = _watched(sites)
    keys = {"rounds": 0, "refit": True, "recipe": {"version": 2}}
    job = tiny(site_heads={}, cut_points="out_of_sample", borderline_odds=3, **keys)
    bundle, _ = run_job(job, sites, tmp_path)

    assert [names for kind, names in left if kind is OutputKind.FITTED] == [[]] * 4
    assert not any("head" in name for _, names in left for name in names)
    pictures = [sites["outside"].pictures[f"test{number}"] for number in range(4)]
    north, south, signed = (
        np.array([Model(each).score(picture) for picture in pictures])
        for each in (sites["north"].own_bundle, sites["south"].own_bundle, bundle)
    )
    assert (south - north).mean() > 0.4
    assert north.mean() < signed.mean() < south.mean()
    own = sites["south"].own_bundle.manifest
    assert (own.parent, own.files, own.local_heads.patients) == (
        bundle.manifest.id,
        bundle.manifest.files,
        32,
    )
    assert (sites["outside"].own_bundle, bundle.manifest.local_heads) == (None, None)
    assert (bundle.manifest.format, bundle.manifest.dense_line.borderline_odds) == (2, 3)
    assert bundle.manifest.training.mix == pytest.approx([1 / 8, 1 / 4, 1 / 4, 3 / 8])

    single, network = train(tiny(**keys), sites, tmp_path / "single"), build_network(job)
    network.load(single.weights)
    images = as_batch(np.stack([preprocess(each, job.recipe) for each in pictures]))
    assert network(torch.tensor(images))[0].tolist() == pytest.approx(signed, abs=1e-3)


def test_too_few_validation_patients_stay_out_of_an_own_head(tmp_path):
    sites = hospitals(tmp_path, "north", "south", patients=(12, 4, 0))
    sites["south"].allow(min_cohort=5)
    job = tiny(site_heads={}, rounds=0, refit=True)
    model = train(job, sites, tmp_path)
    assert list(JobFolder(tmp_path).history().kept.own_heads) == ["north"]
    assert len(model.states) == 2
    task = Task(job_id=JOB_ID, job=job, round=0, wants=OutputKind.FITTED, split=Split.VALIDATION)
    reply, _ = sites["south"].answer(Payload.pack(task, model.weights)).unpack(Reply)
    assert reply.refusal == "too_few_patients"


def test_a_task_for_site_heads_needs_a_job_with_them():
    task = Task(
        job_id=JOB_ID, job=tiny(), round=0, wants=OutputKind.FEATURE_SUMS, split=Split.TRAIN
    )
    with pytest.raises(InputError, match="no site heads"):
        Payload.pack(task.model_copy(update={"reduced": True})).unpack(Task)


@pytest.mark.parametrize("keys", [{}, {"methods": {"scaffold": {}}}, {"head": {"loss": "coral"}}])
def test_the_heads_are_solved_again_on_the_trained_backbone(keys, tmp_path):
    sites, notes = hospitals(tmp_path, "north", "south"), []
    job = tiny(site_heads={}, refit=True, **keys)
    model = train(job, sites, tmp_path, notes.append)
    rounds = JobFolder(tmp_path).history().rounds
    assert [(each.number, bool(each.losses), each.images) for each in rounds] == [
        (0, True, 0),
        (1, False, 24),
        (2, True, 24),
    ]
    assert rounds[2].method.endswith("then closed form")
    first = JobFolder(tmp_path).load("round-000")
    assert model.round == 2
    for name in ("backbone.conv1.weight", "feature_mean"):
        assert not np.allclose(model.weights[name], first[name])
    assert len({*model.states} - {*rounds[0].own_heads.values()}) == 2


@pytest.mark.slow
def test_a_method_that_runs_the_network_again_sees_the_shrunk_images_as_training_does(tmp_path):
    size, notes = {"height": 70, "width": 70}, []
    keys = {"companion": "dinov2_small", "backbone_shrink": 2, "methods": {"moon": {}}}
    job = tiny(site_heads={}, recipe=size, **keys)
    assert train(job, hospitals(tmp_path, "north"), tmp_path, notes.append).round == 2, notes


@without_onnx_export()
def test_fine_tuning_that_does_harm_leaves_round_0_with_its_own_heads(tmp_path, monkeypatch):
    monkeypatch.setattr(LocalLearner, "loss", lambda self, _: 0.1 if self._is_start else 0.2)
    sites = hospitals(tmp_path, "north", "south")
    bundle, _ = run_job(tiny(site_heads={}, keep="best"), sites, tmp_path)
    assert bundle.manifest.training.round == 0
    assert all(site.own_bundle.manifest.local_heads for site in sites.values())


@pytest.mark.slow
def test_a_job_that_is_interrupted_before_the_second_closed_form_resumes(tmp_path):
    job = tiny(site_heads={}, refit=True)
    whole = train(job, hospitals(tmp_path / "a", "north", "south"), tmp_path / "a")
    sites = hospitals(tmp_path / "b", "north", "south")

    def crash(note):
        if note.startswith("Round 2 of 2"):
            raise KeyboardInterrupt

    for _ in range(2):  # after the last round of training, and after its closed form
        with pytest.raises(KeyboardInterrupt):
            train(job, sites, tmp_path / "b", crash)
        for site in sites.values():
            site.restart()
    resumed = train(job, sites, tmp_path / "b")
    assert resumed.own_calibration == whole.own_calibration
    assert resumed.weights["head.weight"] == pytest.approx(whole.weights["head.weight"])


def test_the_companion_runs_once_for_each_image_however_many_rounds(tmp_path, monkeypatch):
    features, images = DensityNetwork.features, []

    def counted(network, batch, parts=None):
        images.append(len(batch) * ("companion" in (parts or network.parts)))
        return features(network, batch, parts)

    job, sites = tiny(site_heads={}, companion="resnet18"), hospitals(tmp_path, "north")
    rounds = FederatedTrainer(JOB_ID, job, LocalSites(sites), tmp_path, lambda _: None)
    monkeypatch.setattr(DensityNetwork, "features", counted)
    model = rounds.train(None)
    assert sum(images) == 1 + 12 + 4 + 4  # the site's network measures its width on one
    assert model.weights["head.weight"][0, -192:].any()


def test_cut_points_are_those_for_new_patients_although_training_scores_are_too_good():
    random = np.random.default_rng(0)
    grades = random.choice(4, 9000, p=[0.1, 0.4, 0.4, 0.1])
    unseen = 1 + 0.3 * grades + random.normal(0, 0.25, len(grades))
    training = calibration.score_histogram((0.5 * unseen + 0.5 * grades)[:4000], grades[:4000])
    validation = calibration.score_histogram(unseen[4000:4600], grades[4000:4600])
    rare = {}
    for fit in (calibration.fit_calibration, calibration.fit_out_of_sample):
        called = np.digitize(unseen[5000:], fit(training, validation).cut_points)
        rare[fit.__name__] = np.isin(called, [0, 3]).mean()
    assert rare["fit_calibration"] < 0.15
    assert rare["fit_out_of_sample"] == pytest.approx(0.2, abs=0.025)


@pytest.mark.parametrize("validation", [[], [(1.0, 1)] * 40, [(2.0, 0), (1.0, 3)] * 20])
def test_validation_patients_who_show_nothing_leave_the_cut_points_as_they_are(validation):
    training = calibration.score_histogram(np.linspace(0, 3, 40), np.arange(40) // 10)
    counts = calibration.score_histogram([e[0] for e in validation], [e[1] for e in validation])
    assert calibration.fit_out_of_sample(training, counts) == calibration.fit_calibration(
        training, counts
    )


def test_the_earlier_default_is_a_preset_whose_bundles_older_sites_can_read(bundle):
    job = load_job("single-head")
    assert job.model_copy(update={"name": "default"}).model_dump(
        exclude_defaults=True, exclude={"description"}
    ) == {
        "name": "default",
        "pooling": "breast-and-dense",
        "companion": "dinov2_small",
        "ridge": 1.0,
        "refit": True,
        "recipe": {"height": 280, "width": 154},
        "fine_tuning": {"min_patients": 1000},
    }
    stated = json.loads((bundle / "manifest.json").read_text())
    assert stated["format"] == 1
    assert not {"dense_line", "local_heads", "mix", "frozen_features"} & {
        *stated,
        *stated["training"],
    }
