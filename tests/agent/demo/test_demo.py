import os
import re
import signal
import subprocess
from contextlib import suppress

import httpx
import psutil
import pytest

from tests.support.daemons import DENSA, densa, densa_json, eventually
from tests.support.images import save, study, write_site

JOB = 'weights = "random"\nrounds = 1\n[recipe]\nheight = 64\nwidth = 64\n'


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    write_site(folder / "data/St. Mary's", 80, scanner=0)
    write_site(folder / "data/south", 16, scanner=2)
    (folder / "job.toml").write_text(JOB)
    return ["--data", folder / "data", "--job", folder / "job.toml"]


@pytest.fixture
def start(tmp_path):
    started = []

    def start(*arguments):
        """Start a demo whose processes can all be recognised by a variable in their environment."""
        mark = str(tmp_path / f"mark-{len(started)}")
        demo = psutil.Popen(
            [DENSA, "demo", *map(str, arguments)],
            env=os.environ | {"DEMO_UNDER_TEST": mark},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        started.append(demo)
        return demo, lambda: _marked(mark)

    yield start
    for demo in started:
        if demo.poll() is None:
            demo.terminate()
        demo.wait()
        demo.stdout.close()


def _marked(mark):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("DEMO_UNDER_TEST") == mark:
                found.append(process)
    return found


def _read_until(demo, words):
    printed = ""
    for line in demo.stdout:
        printed += line
        if words in line:
            return printed
    pytest.fail(printed)


@pytest.mark.slow
def test_the_demo_trains_a_model_on_phantoms_and_pins_the_late_site(start, tmp_path):
    demo, processes = start("--out", tmp_path / "out", "--stay")
    printed = _read_until(demo, "until Ctrl-C")
    for name in ("north", "east"):  # east has joined after the job
        peers = densa_json("peers", "--home", tmp_path / "out/sites" / name)
        assert (peers["accepted"], len(peers["sites"])) == (True, 4)
    os.killpg(demo.pid, signal.SIGINT)
    assert demo.wait() == 0, printed
    assert processes() == []
    assert "Traceback" not in "".join(log.read_text() for log in (tmp_path / "out/logs").iterdir())
    assert "so the demo lowers policy.min_cohort" in printed
    assert "Secure aggregation is on, among north, south and west" in printed
    assert "Round 2 of 2 (FedAvg)" in printed
    assert "--force" not in printed

    pattern = r"^(north|west|south|east) +(\d+) +(\d+) +\S+ +(\S+) +\S+ \(.*\) +yes$"
    rows = re.findall(pattern, printed, re.M)
    sent = re.search(r"^Total bytes +(.*)$", printed, re.M)[1].split()
    assert len(rows) == 4
    for (name, patients, tested, kappa), total in zip(rows, sent, strict=True):
        home = ("--home", tmp_path / "out/sites" / name)
        signed, *_, own = densa_json("model", "list", *home)
        found = own["validation"]["agreement"]
        assert (signed["signed"], own["state"]) == (True, "serving")
        assert (f"{found['kappa']:.2f}", found["patients"]) == (kappa, int(tested))
        assert found["patients"] >= 30
        assert [*own["validation"]["kinds"]] == ["synthetic_2d" if name == "east" else "2d"]
        assert densa_json("status", *home)["studies"]["labelled"] == int(patients)
        audited = sum(
            entry["details"].get("bytes", 0) for entry in densa_json("audit", "list", *home)
        )
        assert f"{audited:,}" == total

    names = [f"{density}{number}x" for density in "abcd" for number in range(6)]
    save([image for name in names for image in study(name, name[0])], tmp_path / "new")
    results = densa_json("predict", "--model", tmp_path / "out/model", tmp_path / "new")
    errors = [abs(ord(each["density"]) - ord(each["accession_number"][0])) for each in results]
    assert (errors.count(0) >= 16, max(errors) <= 1) == (True, True), errors


@pytest.mark.slow
def test_a_small_demo_promotes_only_where_the_model_passes(start, small, tmp_path):
    demo, processes = start(*small, "--out", tmp_path)
    printed, _ = demo.communicate()
    assert (demo.returncode, processes()) == (0, []), printed
    assert "Traceback" not in "".join(log.read_text() for log in (tmp_path / "logs").iterdir())
    homes = sorted(tmp_path.glob("sites/*/"))
    models = [densa_json("model", "list", "--home", each) for each in homes]
    states = [(each["state"], each["signed"]) for (each,) in models]
    assert states == [("serving", True), ("validated", True)]
    assert "south: The model is not promoted, because it was validated on" in printed
    assert re.search(r"^south .* no$", printed, re.M)


@pytest.mark.slow
def test_two_demos_run_at_once_agree_and_one_can_stay(start, small, tmp_path):
    ending, _ = start(*small, "--out", tmp_path / "one")
    staying, processes = start(*small, "--out", tmp_path / "two", "--stay")
    printed = _read_until(staying, "until Ctrl-C")
    assert "already running" in densa("demo", *small, "--out", tmp_path / "two", status=1).stderr
    header, url = re.search(r"curl -H 'Authorization: (.*)' (\S+)", printed).groups()
    models = httpx.get(url, headers={"Authorization": header}, trust_env=False).json()["models"]
    assert models[0]["state"] == "serving"
    os.killpg(staying.pid, signal.SIGINT)
    assert (staying.wait(), processes()) == (0, [])

    other, _ = ending.communicate()
    assert ending.returncode == 0, other
    losses = [re.findall(r"validation loss .*", text) for text in (printed, other)]
    assert len(losses[0]) == 2
    assert losses[0] == losses[1]


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["2/6", "trains resnet18"])
def test_ctrl_c_leaves_no_process(moment, start, small, tmp_path):
    demo, processes = start(*small, "--out", tmp_path)
    _read_until(demo, moment)
    assert len(processes()) >= 4
    os.killpg(demo.pid, signal.SIGINT)
    rest, _ = demo.communicate()
    assert (demo.returncode, processes()) == (130, [])
    assert "Traceback" not in rest


@pytest.mark.slow
def test_even_a_killed_demo_leaves_no_process(start, small, tmp_path):
    demo, processes = start(*small, "--out", tmp_path)
    _read_until(demo, "3/6")
    assert len(processes()) >= 6
    demo.kill()
    eventually(lambda: not processes(), 30)


@pytest.mark.slow
def test_the_demo_removes_nothing_that_it_did_not_make(small, tmp_path):
    (tmp_path / "sites").mkdir()
    assert "untouched" in densa("demo", *small, "--out", tmp_path, status=1).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["sites"]
