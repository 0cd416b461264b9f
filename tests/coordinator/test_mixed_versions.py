"""This release and the first one in one federation, each as real processes."""

import json
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from agent.home.coordinator import CoordinatorHome
from federation.first_release import FIRST_RELEASE
from tests.support.daemons import (
    RunningCoordinator,
    RunningSite,
    densa_in_process,
    densa_json,
    eventually,
)
from tests.support.first_release import FirstRelease
from tests.support.images import write_site

pytestmark = pytest.mark.slow

# The first release reads all of these keys, and they make it ask for every common output.
COMMON_JOB = """
weights = "random"
stages = 1
rounds = 1
refit = true
fine_tuning = {frozen_stages = 0, steps = 2}
recipe = {height = 32, width = 32}
"""
LATER_JOB = """
weights = "random"
stages = 1
rounds = 0
site_heads = {}
recipe = {height = 32, width = 32, version = 2}
"""
LACKS = "lacks recipe version 2, and the job key site_heads"


@pytest.fixture(scope="module")
def first_release(tmp_path_factory):
    return FirstRelease.extract(tmp_path_factory.mktemp("first-release"))


def _job(folder, name, keys):
    (path := folder / f"{name}.toml").write_text(f'name = "{name}"{keys}')
    return path


def _words(output):
    return " ".join(output.split())


def _current_site(folder, invitation):
    site = RunningSite(folder / "north", policy__min_cohort=1, policy__evaluate_models_on_test=True)
    data = write_site(folder / "N", 24)
    for command in (
        ("import", data),
        ("labels", "import", data / "labels.csv"),
        ("enroll", invitation),
        ("policy", "accept"),
    ):
        densa_in_process(*command, "--home", site.home)
    return site


@pytest.fixture(scope="module")
def mixed(first_release, tmp_path_factory):
    """This release's coordinator and north, and the first release's west."""
    folder = tmp_path_factory.mktemp("mixed")
    with ExitStack() as stack:
        coordinator = stack.enter_context(RunningCoordinator(folder / "coordinator"))
        west = first_release.site(folder / "west", policy__min_cohort=1)
        west.take(write_site(folder / "W", 24, scanner=2))
        west.join(coordinator.invite("west"))
        stack.enter_context(west)
        north = stack.enter_context(_current_site(folder, coordinator.invite("north")))
        home = CoordinatorHome(coordinator.home)
        eventually(lambda: home.online() == ["north", "west"])
        densa = coordinator.densa_in_process
        yield SimpleNamespace(folder=folder, densa=densa, home=home, north=north, west=west)


@pytest.fixture(scope="module")
def common_run(mixed):
    """The result of a job that both releases can run. Its model is the release r1."""
    return json.loads(mixed.densa("run", _job(mixed.folder, "common", COMMON_JOB), "--json").stdout)


@pytest.fixture(scope="module")
def later_run(mixed, common_run):
    """The output of a job that the first release cannot run."""
    return _words(mixed.densa("run", _job(mixed.folder, "later", LATER_JOB)).stdout)


def test_the_table_of_the_first_release_is_what_its_models_read(first_release):
    schemas = """
import json
from birads.manifest import FORMAT
from federation.protocol import Task
print(json.dumps([FORMAT, Task.model_json_schema()]))
"""
    manifest_format, schema = json.loads(first_release.python("-c", schemas).stdout)

    def names(key, node):
        node = schema["$defs"][node["$ref"].rpartition("/")[2]] if "$ref" in node else node
        for value in node.get("enum", [node["const"]] if "const" in node else []):
            yield f"{key}={value}"
        for each in (*node.get("anyOf", ()), *([node["items"]] if "items" in node else [])):
            yield from names(key, each)
        for name, each in node.get("properties", {}).items():
            yield f"{key}.{name}"
            yield from names(f"{key}.{name}", each)

    found = {each.replace("task.job.", "job.") for each in names("task", schema)} - {"task.job"}
    found |= {f"manifest{each[3:]}" for each in found if each.startswith("job.recipe.")}
    assert found | {f"manifest.format={manifest_format}"} == FIRST_RELEASE


def test_the_older_site_and_its_children_run_the_older_code(mixed, first_release):
    daemon = psutil.Process(mixed.west.process.pid)
    assert "agent.daemon.trainer" in [each.cmdline()[3] for each in daemon.children()]
    for each in (daemon, *daemon.children()):
        assert each.environ()["PYTHONPATH"] == str(first_release.folder)
    source = first_release.python("-c", "import agent; print(agent.__file__)").stdout
    assert Path(source).is_relative_to(first_release.folder)
    stated = {site.name: site.capabilities for site in mixed.home.sites.active()}
    assert (stated["west"], "job.site_heads" in stated["north"]) == ((), True)
    (sent,) = mixed.north.site.audit.groups("sent", ["names"], kind="capabilities")
    assert tuple(json.loads(sent[0])) == stated["north"]


def test_both_releases_train_one_model_and_the_older_one_serves_it(mixed, common_run):
    made = common_run
    for site in ("north", "west"):
        record = made["sites"][site]
        assert (record["trained"], record["evaluated"], record["received_model"]) == (True,) * 3
        assert record["absences"] == []
    mixed.west.densa("model", "promote", made["model"], "--force", "a test")
    check = f"""
from pathlib import Path
from federation.job import make_job
from inference.bundle import Bundle
make_job(Bundle.read(Path({made["bundle"]!r})).manifest.training.job)
"""
    mixed.west.release.python("-c", check)  # as its `densa bench` does


def test_an_evaluation_names_the_older_site_and_goes_on_without_it(mixed, bundle):
    done = mixed.densa("evaluate", bundle, "--unsigned", "--json")
    result = json.loads(done.stdout)
    assert [each["site"] for each in result["sites"]] == ["north"]
    assert result["left_out"]["west"]["code"] == "older_release"
    assert done.stderr.count("west ran an older Densa, which lacks the evaluation of models") == 1
    mixed.west.densa("jobs", "list")


def test_a_later_job_runs_without_the_older_site_and_both_ends_say_what_it_lacks(mixed, later_run):
    job = _job(mixed.folder, "later", LATER_JOB)
    check = json.loads(mixed.densa("run", job, "--check", "--json").stdout)
    assert (check["quorum"], [each["role"] for each in check["sites"]]) == (1, ["train", "decline"])
    assert check["sites"][1]["cause"].endswith(LACKS)
    assert "job.site_heads" in mixed.west.log.read_text()

    strict = _job(mixed.folder, "strict", f"\nquorum = 2{LATER_JOB}")
    before = mixed.north.site.audit.totals("sent")["feature_sums"]
    assert LACKS in _words(mixed.densa("run", strict, status=1).stderr)
    assert mixed.north.site.audit.totals("sent")["feature_sums"] == before

    assert (later_run.count("west"), LACKS in later_run) == (1, True)
    assert "has reached north." in later_run


def test_the_older_site_is_offered_the_last_release_that_it_can_load(mixed, later_run):
    common, later = (each for each in mixed.home.jobs.all() if each.model_id)
    lacks = "for lack of manifest format 2, and recipe version 2"
    output = _words(mixed.densa("release", later.id, "--name", "later").stdout)
    assert f"west cannot load the current release, {lacks}." in output
    assert "r1 is offered instead" in _words(mixed.densa("releases").stdout)
    north, west = json.loads(mixed.densa("sites", "--json").stdout)
    assert (north["offered"], north["lacks"], west["offered"]) == ("later", None, "r1")
    assert mixed.west.json("model", "fetch")["id"] == common.model_id
    assert densa_json("model", "fetch", "--home", mixed.north.home)["id"] == later.model_id

    output = _words(mixed.densa("recall", "r1", "--reason", "a test").stdout)
    assert "Tell the staff of west yourself" in output
    refusal = _words(mixed.west.densa("model", "fetch", status=1).stderr)
    assert f"{lacks}. Upgrade Densa" in refusal


def test_an_upgraded_site_states_its_capabilities_and_can_take_part(mixed, common_run):
    mixed.west.upgrade()
    eventually(lambda: all(site.capabilities for site in mixed.home.sites.active()))
    job = _job(mixed.folder, "later", LATER_JOB)
    check = json.loads(mixed.densa("run", job, "--check", "--json").stdout)
    assert (check["quorum"], [each["role"] for each in check["sites"]]) == (2, ["train", "train"])
    current = mixed.home.releases.current().model
    assert densa_json("model", "fetch", "--home", mixed.west.home)["id"] == current
    assert "cannot load" not in mixed.densa("releases").stdout


def test_this_release_trains_under_the_first_coordinator_and_fetches_its_model(
    first_release, tmp_path
):
    with (
        first_release.coordinator(tmp_path / "coordinator") as coordinator,
        _current_site(tmp_path, coordinator.invite("north")) as north,
    ):
        done = coordinator.densa("run", _job(tmp_path, "common", COMMON_JOB), "--json")
        model = json.loads(done.stdout)["model"]
        assert f"Model {model} has reached north." in done.stderr
        assert "from north" not in done.stderr
        assert {"weights", "metrics"} <= north.site.audit.totals("sent").keys()

        (north.home / "models" / model / "model.onnx").write_bytes(b"damaged")
        assert densa_json("model", "fetch", "--home", north.home) == {"id": model, "new": True}
        densa_in_process("model", "promote", model, "--force", "a test", "--home", north.home)
        north.stop()  # its daemon locks the keys for a moment each minute
        densa_in_process("rotate", "--home", north.home)
        assert densa_json("status", "--home", north.home)["model"] == model
        densa_in_process("leave", "--home", north.home)
        assert coordinator.json("sites")[0]["has_left"]
