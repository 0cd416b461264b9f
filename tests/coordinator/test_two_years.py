"""Two years of a consortium, with real daemons whose clocks libfaketime moves on together.

North is there from the start, east joins late, and west stays on the first release of Densa.
"""

import json
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial

import pytest

from tests.faults.deployment import Coordinator, Hospital, eventually
from tests.support.first_release import FirstRelease
from tests.support.images import write_site
from tests.support.models import take_in

pytestmark = pytest.mark.slow

_HOURS_PER_MONTH = 730.5
_JOB = 'weights = "random"\nstages = 1\n'
_PILOT = "rounds = 0\nrecipe = {height = 32, width = 32}"
_BETTER = "rounds = 0\nrecipe = {height = 32, width = 32, version = 2}"
_UNTRAINED = """rounds = 1
closed_form = false
recipe = {height = 32, width = 32, version = 2}
fine_tuning = {learning_rate = 1e-9, steps = 1}"""
# As in tests/faults/hooks, whose other hooks need today's modules.
_SLEEP_UNDER_FAKETIME = """import select, time
time.sleep = lambda seconds: select.select([], [], [], seconds) and None"""
_SITE_SETTINGS = {
    "policy__min_cohort": 3,
    "policy__cores": 1,
    "validation__auto_promote": True,
    "validation__min_patients": 2,
    "validation__min_kappa": -1,
    "inference__backend": "onnxruntime-cpu",
    # Due after the last job. A key that is months overdue is replaced even during a job.
    "federation__key_days": 500,
}


class Consortium:
    def __init__(self, folder, decoders):
        self.folder, self._decoders = folder, decoders
        self.coordinator = Coordinator(folder / "coordinator")
        self.stores = self.coordinator.stores
        self.north, self.east = (
            Hospital(folder / name, **_SITE_SETTINGS, policy__evaluate_models_on_test=True)
            for name in ("north", "east")
        )
        first_release = FirstRelease.extract(folder / "code")
        (first_release.folder / "sitecustomize.py").write_text(_SLEEP_UNDER_FAKETIME)
        self.west = first_release.site(folder / "west", **_SITE_SETTINGS)
        self._hosts = (self.coordinator, self.north, self.east)
        for host in self._hosts:
            host.fake_clock()
        clock = {key: value for key, value in self.north.environment.items() if "FAKE" in key}
        self.west.environment.update(clock, LD_PRELOAD=self.north.environment["LD_PRELOAD"])

    def go_to_month(self, month):
        """Wait until the gateway has a certificate for that time, and the sites have returned."""
        certificate = self.coordinator.home / "keys" / "server.crt"
        old = certificate.read_bytes()
        for host in self._hosts:
            host.set_clock(month * _HOURS_PER_MONTH)
        eventually(lambda: certificate.read_bytes() != old)
        moved = datetime.now(UTC).timestamp() + 3600 * month * _HOURS_PER_MONTH

        def have_returned():
            seen = [each.seen_at for each in self.stores.sites.active()]
            return all(at and datetime.fromisoformat(at).timestamp() > moved + 2 for at in seen)

        eventually(have_returned)

    def label(self, site, scanner, patients, densities="abcd"):
        folder = self.archive(f"{site.home.name}-{patients}", scanner, patients, densities)
        take_in(site.site, self._decoders, folder)

    def archive(self, name, scanner, patients, densities):
        """Write the scanner's first patients. Only those of these densities have a label."""
        folder = write_site(self.folder / name, patients, scanner)
        header, *rows = (folder / "labels.csv").read_text().splitlines()
        labelled = [row for row in rows if row[-1] in densities]
        (folder / "labels.csv").write_text("\n".join([header, *labelled]))
        return folder

    def join(self, site):
        site.run("enroll", self.densa("invite", site.home.name).strip())
        site.run("policy", "accept")

    def job_file(self, keys):
        (path := self.coordinator.home / "job.toml").write_text(_JOB + keys)
        return path

    def densa(self, *arguments):
        return self.coordinator.run("coordinator", *arguments).stdout

    def json(self, *arguments):
        return json.loads(self.densa(*arguments, "--json"))

    def configure(self, key, value):
        self.coordinator.run("config", "set", key, value)

    def retraining(self, number):
        """Wait for what comes of a retraining."""

        def ended():
            attempts = self.stores.retraining.status().attempts[number - 1 :]
            return attempts and attempts[0].outcome not in ("queued", "running", "undecided")

        eventually(ended)
        return self.json("retraining")["attempts"][number - 1]

    def await_serving(self, site, model):
        """The daemon would fetch within a minute. The command saves that wait."""
        site.run("model", "fetch")
        eventually(lambda: site.site.models.serving_id() == model)


def test_two_years_of_a_consortium(tmp_path, decoders):
    consortium = Consortium(tmp_path, decoders)
    coordinator, stores = consortium.coordinator, consortium.stores
    north, east, west = consortium.north, consortium.east, consortium.west
    with ExitStack() as running:
        # Two sites train a pilot, with no dense breast labelled yet. The operator releases it.
        consortium.configure("releases.automatic", "false")
        running.enter_context(coordinator)
        consortium.label(north, 0, 40, "ab")
        consortium.join(north)
        running.enter_context(north)
        west.take(consortium.archive("west-data", 1, 40, "ab"))
        west.join(consortium.densa("invite", "west").strip())
        running.enter_context(west)
        pilot = consortium.json("run", consortium.job_file(_PILOT))
        assert pilot["candidate"]["decision"] == "manual"
        eventually(lambda: north.site.models.validation(pilot["model"]))
        assert north.site.models.serving_id() is None
        consortium.densa("release", pilot["job"], "--name", "pilot", "--notes", "Two sites.")
        consortium.await_serving(north, pilot["model"])
        consortium.configure("releases.automatic", "true")
        consortium.configure("retraining.job", consortium.job_file(_BETTER).name)
        consortium.configure("retraining.every_days", 360)

        # A site with another scanner joins, and serves the release without a job.
        consortium.go_to_month(4)
        consortium.label(east, 2, 140)
        consortium.join(east)
        running.enter_context(east)
        eventually(lambda: east.site.models.serving_id() == pilot["model"])
        consortium.label(north, 0, 140)
        assert len(stores.jobs.all()) == 1

        # The schedule trains a better model, in a format that west cannot load.
        consortium.go_to_month(12)
        scheduled = consortium.retraining(1)
        assert scheduled["outcome"] == "released", scheduled
        assert "360 days" in scheduled["cause"]
        better = stores.releases.current()
        assert (better.job, better.basis) == (scheduled["job"], "not_worse")
        for site in (north, east):
            consortium.await_serving(site, better.model)
        assert west.json("model", "fetch")["id"] == pilot["model"]

        # New labels start a job that someone has spoilt. The coordinator dies meanwhile.
        consortium.job_file(_UNTRAINED)
        consortium.label(north, 0, 180)
        consortium.go_to_month(15)
        consortium.configure("retraining.new_patients", 20)
        eventually(lambda: len(stores.candidates.all()) == 3)
        coordinator.kill()
        coordinator.start()
        spoilt = consortium.retraining(2)
        assert "new training patients" in spoilt["cause"]
        held = stores.candidates.of_job(spoilt["job"])
        assert (held.state, held.decision) == ("held", "may_be_worse"), spoilt
        assert held.explanation in consortium.densa("releases")
        assert north.site.models.get(held.model).release is None
        assert json.loads(east.run("model", "fetch", "--json").stdout)["id"] == better.model

        # The operator replaces the coordinator's keys, and the sites' daemons replace their own.
        consortium.densa("rotate")
        old_keys = {each.public_key for each in stores.sites.active()}
        consortium.go_to_month(24)
        eventually(lambda: old_keys.isdisjoint(each.public_key for each in stores.sites.active()))
        for site in (north, east):
            eventually(partial(site.site.audit.count, "key_rotated"))

        # The better model is recalled. The sites alert, and go back.
        consortium.densa("recall", better.name, "--reason", "East's labels were wrong.")
        for site in (north, east):
            site.run("model", "fetch")
            site.until_alert("East's labels were wrong.")
            assert pilot["model"] in site.run("model", "rollback").stdout
            assert "recalled" not in site.alerts()
            assert "recalled" in site.run("model", "promote", better.model, status=1).stderr
        assert north.serves("LAST")

        releases = [(each["name"], each["state"]) for each in consortium.json("releases")]
        assert releases == [("pilot", "current"), ("r2", "recalled")]
        assert len(consortium.json("retraining")["attempts"]) == 2
        assert [(each["id"], each["state"]) for each in west.json("model", "list")] == [
            (pilot["model"], "serving")
        ]
        coordinator.until(lambda status: status["online"] == ["east", "north", "west"])
        for audit in (stores.audit, north.site.audit, east.site.audit):
            assert (audit.count("model_recalled"), audit.first_broken_entry()) == (1, None)
