"""Daemons with the surroundings that a test needs to break them at a chosen moment."""

import json
import os
import socket
import subprocess
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from unittest import mock

import psutil
import pytest

from agent.home.coordinator import CoordinatorHome
from agent.pipeline.ingest import import_files
from federation.protocol import CONNECTED
from ris_bridge.exports.reader import read_export
from store import files
from tests.support import daemons
from tests.support.daemons import RunningCoordinator, RunningSite, densa, is_open
from tests.support.images import save, today

_JOB = """
weights = "random"
stages = 1
keep = "last"
recipe = {height = 32, width = 32}
methods = {scaffold = {}}
"""

eventually = partial(daemons.eventually, seconds=240)


def throughout(seconds, check, every=1):
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        check()
        time.sleep(min(every, left))


class Systemd:
    """Hears what a daemon tells systemd, and notes whether its ports were open by then."""

    def __init__(self, ports):
        self.address = f"@densa-test-{os.getpid()}-{id(self)}"
        self.ready, self.pings = [], []
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind("\0" + self.address[1:])
        threading.Thread(target=self._listen, args=[ports], daemon=True).start()

    def silence(self):
        return time.monotonic() - self.pings[-1]

    def _listen(self, ports):
        while states := self._socket.recv(4096).decode().split("\n"):
            if "READY=1" in states:
                self.ready.append(all(map(is_open, ports)))
            if {"READY=1", "WATCHDOG=1"} & {*states}:
                self.pings.append(time.monotonic())


class _Host:
    """``environment`` holds for the daemon and for each command, as if they had a host."""

    def _equip(self, folder, *ports):
        self.log = folder / f"{self.home.name}.log"
        self.switches = folder / f"{self.home.name}-switches"
        self.switches.mkdir()
        hooks = [str(Path(__file__).with_name("hooks")), os.environ.get("PYTHONPATH")]
        self.systemd = Systemd(ports)
        self.environment = {
            "PYTHONPATH": os.pathsep.join(filter(None, hooks)),
            "DENSA_TEST_SWITCHES": str(self.switches),
            "DENSA_PASSPHRASE": "a passphrase for tests",
        }

    def fake_clock(self):
        """From its next start on, `set_clock` moves its wall clock, and no other."""
        library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
        if library is None:
            (pytest.fail if os.environ.get("CI") else pytest.skip)("libfaketime is absent")
        self.set_clock(0)
        self.environment |= {
            "LD_PRELOAD": str(library),
            "FAKETIME_TIMESTAMP_FILE": str(self.switches / "clock"),
            "FAKETIME_CACHE_DURATION": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
            "NO_FAKE_STAT": "1",
            "FAKE_UTIME": "0",
        }

    def set_clock(self, hours):
        """Each process caches the file for up to two seconds, so they do not all step at once."""
        files.write(self.switches / "clock", b"%+d" % (3600 * hours))

    def start(self):
        starts = len(self.systemd.ready)
        with mock.patch.dict(os.environ, self.environment, NOTIFY_SOCKET=self.systemd.address):
            super().start()
        eventually(lambda: len(self.systemd.ready) > starts)
        return self

    def kill(self):
        """As a power cut would: the daemon and its children at once."""
        family = psutil.Process(self.process.pid).children(recursive=True)
        self.process.kill()
        for child in family:
            with suppress(psutil.NoSuchProcess):
                child.kill()
        self.process.wait()

    def children(self, module):
        found = []
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.NoSuchProcess):
                found += [child] * (module in child.cmdline())
        return found

    def run(self, *arguments, status=0):
        return densa(*arguments, "--home", self.home, status=status, env=self.environment)

    def status(self):
        return json.loads(self.run("status", "--json").stdout)

    def until(self, condition):
        """Ask `densa status` until it meets the condition."""
        deadline = time.monotonic() + 240
        while not condition(status := self.status()):
            assert time.monotonic() < deadline, status
            time.sleep(1)
        return status

    def alerts(self):
        return " ".join(self.status()["alerts"])

    def fault_alerts(self):
        """Releases are manual in these tests, so each finished job leaves a held candidate."""
        return [each for each in self.status()["alerts"] if "releases.automatic" not in each]

    def until_alert(self, words, is_shown=True):
        return self.until(lambda status: (words in " ".join(status["alerts"])) == is_shown)

    def failed_checks(self):
        found = json.loads(self.run("doctor", "--json", status=1).stdout)
        return {each["check"] for each in found if each["state"] == "failed"}


class Hospital(_Host, RunningSite):
    def __init__(self, home, folder=None, **settings):
        """``folder`` takes the log and other files of the test, if the home's disk must not."""
        super().__init__(home, **{"inference__backend": "onnxruntime-cpu"} | settings)
        self.folder = folder or home.parent
        self._equip(self.folder, self.port, self.dicom_port)

    def study(self, accession):
        images = today(accession)
        return images[0].StudyInstanceUID, save(images, self.folder / f"{self.port}-{accession}")

    def serves(self, accession):
        uid, paths = self.study(accession)
        self.send(paths)
        return self.result(uid)["status"] == "assessed"

    def unready(self):
        """What /readyz objects to, if anything."""
        answer = self.http.get("/readyz")
        assert answer.status_code in (200, 503), answer.text
        return answer.json().get("detail", "")

    def until_connection(self, words=CONNECTED):
        return self.until(lambda status: status["federation"]["connection"].startswith(words))

    def hold(self, *rounds):
        for number in rounds:
            (self.switches / f"holding-{number}").unlink(missing_ok=True)
            (self.switches / f"hold-{number}").touch()

    def await_hold(self, number):
        eventually((self.switches / f"holding-{number}").exists)

    def release(self, number):
        (self.switches / f"hold-{number}").unlink()

    def updates(self, job):
        """The audit log's entries for the weights that have left."""
        sent = (each["details"] for each in self.site.audit.entries("sent"))
        return [each for each in sent if each["kind"] == "weights" and each["job"] == job]

    def rounds_sent(self, job):
        return Counter(each["round"] for each in self.updates(job))


class Coordinator(_Host, RunningCoordinator):
    def __init__(self, home, folder=None):
        super().__init__(home)
        self.stores = CoordinatorHome(home)
        self._equip(folder or home.parent, self.port)


class Federation:
    """A coordinator and the sites north and south. Each test leaves them running and idle."""

    def __init__(self, folder, **disks):
        """``disks`` has other folders for the homes, by their names."""
        self.folder = folder
        self.coordinator = Coordinator(disks.get("coordinator", folder) / "coordinator", folder)
        # Without a release, no evaluation follows a job.
        self.coordinator.stores.settings_file.change({"releases.automatic": False})
        self.north, self.south = self.sites = [
            Hospital(disks.get(name, folder) / name, folder, policy__min_cohort=1, policy__cores=1)
            for name in ("north", "south")
        ]

    @contextmanager
    def running(self, archives, decoders):
        with ExitStack() as stack:
            stack.enter_context(self.coordinator)
            for each in self.sites:
                data = archives[each.home.name]
                list(import_files(each.site, decoders, sorted(data.rglob("*.dcm"))))
                each.site.labels.add_export(read_export(data / "labels.csv").rows.values())
                each.run("enroll", self.coordinator.invite(each.home.name))
                each.run("policy", "accept")
                stack.enter_context(each)
            yield self

    def submit(self, rounds, quorum=2):
        (path := self.folder / "job.toml").write_text(f"rounds = {rounds}\nquorum = {quorum}{_JOB}")
        made = self.coordinator.run("coordinator", "run", path, "--detach", "--json")
        return json.loads(made.stdout)["job"]

    def history(self, job):
        return self.coordinator.stores.job_folder(job).history()

    def notes(self, job):
        return self.coordinator.stores.jobs.progress(job).notes

    def reached(self, job):
        """The sites that got the model. The release decision adds its own note at any moment."""
        (note,) = (each for each in self.notes(job) if " has reached " in each)
        return note.partition(" has reached ")[2].removesuffix(".").split(", ")

    def await_note(self, job, words):
        eventually(lambda: any(words in note for note in self.notes(job)))

    def completed(self, job):
        """Wait for the job, which must have had each of its rounds once. Return those."""
        jobs = self.coordinator.stores.jobs
        eventually(lambda: jobs.progress(job).state not in ("queued", "running"))
        progress, history = jobs.progress(job), self.history(job)
        assert (progress.state, history and history.ended) == ("done", None), progress
        numbers = list(range(history.job.rounds + 1))
        assert [each.number for each in history.rounds] == numbers
        ends = [note for note in progress.notes if "validation loss" in note]
        assert [int(note.split()[1]) for note in ends] == numbers
        return history.rounds


class Disk:
    def __init__(self, path):
        self.path = path

    def fill(self):
        with (self.path / "filler").open("ab", buffering=0) as filler, suppress(OSError):
            while True:
                filler.write(bytes(1 << 20))
        assert os.statvfs(self.path).f_bavail == 0

    def free(self):
        (self.path / "filler").unlink()


@contextmanager
def small_disk(path, megabytes=320):
    path.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m,mode=700", "tmpfs", path]
    if os.geteuid() or subprocess.run(command, capture_output=True).returncode:
        pytest.skip("only root can mount a small disk")
    try:
        yield Disk(path)
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)
