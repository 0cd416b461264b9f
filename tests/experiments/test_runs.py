"""`densa study run`, on small pictures of plain shapes and on phantoms."""

import json

import numpy as np
import pytest
from PIL import Image

from birads.errors import DensaError, InputError
from birads.split import Split
from experiments.image_index import read_csv_dataset
from experiments.plan import DirichletConfig, ExperimentConfig, expand_grid, parse_experiment
from experiments.report import ExperimentTables
from experiments.runner import ExperimentRunner
from experiments.simulated_site import InProcessTransport
from experiments.splits import make_folds, partition_by_dirichlet
from tests.support.daemons import densa, densa_in_process
from tests.support.images import write_site
from tests.support.local_federation import cached_backbones

SMALL = """
[set]
weights = "random"
stages = 1
rounds = 1
recipe = {{name = "{recipe}", height = 32, width = 32}}
"""


@pytest.fixture(autouse=True)
def _cached_backbones():
    with cached_backbones():
        yield


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    """Five classes that differ in colour alone, with a given test split."""
    folder, random, rows = tmp_path_factory.mktemp("colours"), np.random.default_rng(0), []
    colours = {"red": (200, 0, 0), "green": (0, 200, 0), "blue": (0, 0, 200)}
    colours |= {"yellow": (100, 100, 0), "cyan": (0, 100, 100)}
    for number in range(100):
        name, colour = list(colours.items())[number % 5]
        pixels = random.integers(0, 50, (28, 28, 3)) + colour
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
        rows.append(f"{number}.png,{name},{'test' if number >= 75 else 'train'}")
    (folder / "index.csv").write_text("\n".join(["file,label,split", *rows]))
    return folder / "index.csv"


def _runner(text, folder, notes=None):
    note = [] if notes is None else notes
    return ExperimentRunner(parse_experiment(text.encode()), folder, folder / "out", note.append)


@pytest.mark.slow
def test_ray_and_one_process_give_the_same_table_and_nothing_is_run_twice(index, tmp_path):
    (file := tmp_path / "study.toml").write_text(
        f'data = "{index}"\njobs = ["phantoms"]\nbaselines = ["pooled"]\n'
        "dirichlet = {sites = 3, alpha = 1.0}\nray = {cpus = 1}\n"
        "grid = {methods = [{}, {scaffold = {}}]}" + SMALL.format(recipe="colour")
    )
    rows = json.loads(densa("study", "run", file, "--engine", "ray", "--json").stdout)
    assert [(each["job"], each["variant"]) for each in rows] == [
        (f"phantoms {method}", variant)
        for method in ("fedavg", "scaffold")
        for variant in ("federated", "pooled")
    ]
    assert rows[0]["metrics"]["image/balanced_accuracy"]["value"] > 0.9
    assert rows[0]["gap_to_pooled"]["low"] <= 0 <= rows[0]["gap_to_pooled"]["high"]
    assert rows[0]["images_per_second"] > 0
    assert sum(each["patients"] for each in rows[0]["sites"].values()) == 25

    local = _runner(file.read_text(), tmp_path).run(InProcessTransport).rows
    for theirs, ours in zip(rows, local, strict=True):
        assert theirs["metrics"]["image/accuracy"]["value"] == ours.estimate("image/accuracy").value
    again = densa_in_process("study", "run", file)
    assert "Round" not in again.stderr
    assert all(
        words in again.stdout for words in ("Balanced accuracy", "Gap to pooled", "Images/s")
    )
    assert json.loads((tmp_path / "study-results/results.json").read_text()) == rows


@pytest.mark.slow
def test_cross_validation_scores_each_patient_once_under_every_baseline(tmp_path):
    write_site(tmp_path / "data/north", 12, 0)
    write_site(tmp_path / "data/south", 8, 2)
    text = 'data = "data"\njobs = ["light"]\nfolds = 2\nbaselines = ["pooled", "alone", "left_out"]'
    text, notes = text + SMALL.format(recipe="breast-crop") + "site_heads = false\n", []

    def interrupted(folders):
        if any("fold 2" in note for note in notes):
            raise KeyboardInterrupt
        return InProcessTransport(folders)

    with pytest.raises(KeyboardInterrupt):
        _runner(text, tmp_path, notes).run(interrupted)
    results = _runner(text, tmp_path, later := []).run(InProcessTransport)
    assert not any("fold 1" in note or "Rendering" in note for note in later)
    rows = {row.variant: row for row in results.rows}
    assert list(rows) == ["federated", "pooled", "alone", "left_out", "left_out_calibrated"]
    assert {row.evaluation.arrays["*/study/confusion"].sum() for row in rows.values()} == {20}
    gap = rows["federated"].paired_difference(rows["pooled"], "study/linear_kappa")
    assert (gap.value, gap.low, gap.high) == (0, 0, 0)
    assert rows["left_out"].distances != rows["left_out_calibrated"].distances
    assert any("south" in str(block) for block in ExperimentTables(results.rows, None).report([]))


def test_a_run_that_fails_costs_only_its_row(index, tmp_path):
    text = f'data = "{index}"\njobs = ["phantoms"]\ngrid = {{quorum = [2, 1]}}'
    results = _runner(text + SMALL.format(recipe="whole"), tmp_path).run(InProcessTransport)
    assert [row.job for row in results.rows] == ["phantoms quorum=1"]
    assert "quorum is 2" in results.failures[0]


@pytest.mark.slow
def test_an_experiment_pretrains_by_dino_once_for_all_seeds(index, tmp_path):
    (tmp_path / "short.toml").write_text('base = "dino"\nrounds = 1\nfine_tuning = {steps = 1}')
    text = f'data = "{index}"\nunlabelled = "{index.parent}"\npretraining = "short.toml"\n'
    text += 'jobs = ["phantoms"]\nseeds = [0, 1]\ngrid = {weights = ["dino"]}'
    results = _runner(text + SMALL.format(recipe="colour"), tmp_path, notes := []).run(
        InProcessTransport
    )
    assert (results.failures, len(results.rows)) == ([], 1)
    assert sum("Pretraining" in note for note in notes) == 1


def test_a_median_of_two_sites_is_refused(index, tmp_path):
    text = f'data = "{index}"\ndirichlet = {{sites = 2}}\nset = {{methods = {{median = {{}}}}}}'
    with pytest.raises(DensaError, match="takes 3 sites"):
        _runner(text, tmp_path)


def test_arias_grid_has_81_valid_jobs(tmp_path):
    experiment = parse_experiment(b'base = "aria"\nunlabelled = "pictures"')
    cells = expand_grid(experiment, tmp_path, 8)
    assert len({each.job.model_dump_json() for each in cells}) == 81
    assert cells[-1].name == "aria-isic vit_base dino scaffold"


@pytest.mark.parametrize(("alpha", "is_even"), [(100, True), (0.1, False)])
def test_alpha_sets_how_unevenly_the_classes_fall(index, alpha, is_even):
    sites = partition_by_dirichlet(
        read_csv_dataset(index), DirichletConfig(sites=4, alpha=alpha), 0
    ).sites
    counts = np.array(
        [np.bincount([e.grade for e in each], minlength=5) for each in sites.values()]
    )
    assert counts.sum(axis=0).tolist() == [20] * 5
    assert (counts.max(axis=0).mean() < 8) == is_even


def test_a_given_test_split_holds_and_excludes_folds(index):
    data = read_csv_dataset(index)
    (fold,) = make_folds(data, ExperimentConfig())
    assert {each for each in fold if fold[each] is Split.TEST} == {
        each for each in fold if data.splits[each] is Split.TEST
    }
    assert list(fold.values()).count(Split.VALIDATION) == 13
    with pytest.raises(InputError, match="asks for folds"):
        make_folds(data, ExperimentConfig(folds=5))
