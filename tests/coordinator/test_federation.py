"""Jobs and a challenge, with a coordinator's daemon and real clients over TLS."""

import json
import threading

import httpx
import pytest

from agent.home.coordinator import CoordinatorHome
from agent.home.site import Site
from agent.participation.enrollment import join_federation
from agent.participation.site_data import StoredSiteData
from agent.pipeline.ingest import import_files
from birads.density import Density
from birads.label import Label, LabelSource
from birads.split import Split
from enrollment.coordinator_client import pinned_tls_context
from enrollment.keys import load_key, public_pem, sign
from enrollment.member_requests import MODEL_ROUTE, SIGNED_MESSAGES
from federation.client import FederatedClient
from federation.fleet_client import FleetConnection
from federation.outbound_gate import OutboundGate
from ris_bridge.exports.reader import read_export
from tests.support.daemons import (
    RunningCoordinator,
    RunningSite,
    densa_in_process,
    densa_json,
    eventually,
)
from tests.support.images import enter, write_site

JOB = """
weights = "random"
stages = 1
recipe = {height = 32, width = 32}
"""


class Federation:
    def __init__(self, folder):
        self.folder, self.sites, self.leave = folder, {}, threading.Event()
        self.coordinator = RunningCoordinator(folder / "coordinator")
        self.densa = self.coordinator.densa_in_process
        self.home = CoordinatorHome(self.coordinator.home)

    def join(self, name, scanner, decoders):
        site = Site.create(self.folder / name, {"site": name, "policy.min_cohort": 1}, "tests")
        data = write_site(self.folder / f"{name}-data", 30, scanner)
        list(import_files(site, decoders, sorted(data.rglob("*.dcm"))))
        site.labels.add_export(read_export(data / "labels.csv").rows.values())
        member = join_federation(site, self.coordinator.invite(name))
        gate = OutboundGate(lambda: site.settings_file.load().policy, site.audit)
        client = FederatedClient(StoredSiteData(site, member.bundle_key), gate, site.scratch)
        key = load_key(site.keys / member.key_file)
        connection, states = (
            FleetConnection(member.address, pinned_tls_context(member.authority), key),
            [],
        )
        arguments = [client.app(), lambda: not self.leave.is_set(), states.append]
        threading.Thread(target=connection.serve, args=arguments, daemon=True).start()
        eventually(lambda: states)
        self.sites[name] = site

    def job(self, name, keys):
        (path := self.folder / f"{name}.toml").write_text(f'name = "{name}"{JOB}{keys}')
        return path

    def json(self, *arguments, **options):
        return json.loads(self.densa(*arguments, "--json", **options).stdout)


@pytest.fixture(scope="module")
def federation(tmp_path_factory, decoders):
    federation = Federation(tmp_path_factory.mktemp("federation"))
    with federation.coordinator:
        federation.join("north", 0, decoders)
        federation.join("south", 2, decoders)
        yield federation
        federation.leave.set()


@pytest.mark.slow
def test_a_check_names_who_would_decline_and_uses_no_patient(federation):
    south = federation.sites["south"]
    south.settings_file.change({"policy.min_cohort": 99})
    found = federation.json("run", "phantoms", "--check", status=1)
    south.settings_file.change({"policy.min_cohort": 1})
    assert [each["role"] for each in found["sites"]] == ["train", "decline"]
    assert "policy.min_cohort" in found["sites"][1]["cause"]
    assert (found["can_run"], federation.home.jobs.all()) == (False, [])
    assert federation.sites["north"].db.value("SELECT count(*) FROM job_patients") == 0


@pytest.mark.slow
def test_a_job_is_cancelled_resumed_and_outlives_its_coordinator(federation):
    path = federation.job("long", "rounds = 4\nkeep = 'last'\n[methods.scaffold]")
    job = federation.json("run", path, "--detach")["job"]
    folder = federation.home.job_folder(job)
    eventually(folder.history)
    federation.densa("cancel", job)
    assert "coordinator resume" in federation.densa("follow", job[:6], status=1).stderr
    federation.densa("resume", job, "--detach")
    eventually(lambda: any("Resuming" in note for note in federation.home.jobs.progress(job).notes))
    done = len(folder.history().rounds)
    eventually(lambda: len(folder.history().rounds) > done)
    federation.coordinator.process.kill()
    federation.coordinator.process.wait()
    federation.coordinator.start()

    made = federation.json("follow", job)
    assert [each.number for each in folder.history().rounds] == [0, 1, 2, 3, 4]
    assert sum("Resuming" in note for note in federation.home.jobs.progress(job).notes) == 2
    (listed,) = federation.json("jobs")
    assert (listed["state"], listed["round"], listed["model"]) == ("done", 4, made["model"])
    assert "nothing to cancel" in federation.densa("cancel", job, status=1).stderr
    report = folder.report.read_text()
    assert report.count('src="data:') == report.count("src=") >= 5
    assert made["model"] in folder.card.read_text()


@pytest.mark.slow
def test_a_challenge_has_a_leaderboard_a_daily_limit_and_one_sealed_test(federation):
    def challenge(*arguments, **options):
        return federation.densa("challenge", arguments[0], "cup", *arguments[1:], **options)

    def splits_sent(site):
        return [
            each["details"].get("split")
            for each in site.audit.entries("sent")
            if each["details"]["kind"] == "metrics"
        ]

    north = federation.sites["north"]
    north.settings_file.change({"policy.share_subgroups": True, "policy.min_cell": 2})
    models = len(north.models.entries())
    challenge("open", "--daily-limit", 1)
    challenge("submit", "ada", federation.job("fitted", "rounds = 0"), "--detach")
    weak = "rounds = 1\nclosed_form = false\nfine_tuning = {learning_rate = 1e-9, steps = 1}"
    challenge("submit", "bo", federation.job("untrained", weak))
    assert "daily limit" in challenge("submit", "ADA", "phantoms", status=1).stderr
    board = json.loads(challenge("board", "--json").stdout)
    assert [each["name"] for each in board] == ["ada", "bo"]
    assert board[1]["beats"] == []
    assert (len(north.models.entries()), "test" in splits_sent(north)) == (models, False)
    entry = federation.home.job_folder(federation.home.jobs.all()[-1].id)
    assert "device: " in entry.report.read_text()

    assert "evaluate_test" in challenge("close", status=1).stderr
    for site in federation.sites.values():
        site.settings_file.change({"policy.evaluate_test": True})
    report = federation.folder / "final.html"
    assert "On test patients" in challenge("close", "--report", report).stdout
    assert "Corrected p" in report.read_text()
    assert "only once" in challenge("close", status=1).stderr
    assert splits_sent(north).count("test") == 2


def test_a_frozen_cohort_keeps_its_patients_and_labels(site):
    def label(number, density):
        site.labels.add_export([Label(density, LabelSource.EXPORT, f"A{number}")])

    def frozen(name):
        return [each for split in Split for each in data.frozen_cohort("job", split, name)]

    data = StoredSiteData(site, "")
    for number in range(6):
        enter(site, f"A{number}", f"P{number}")
    for number in range(4):
        label(number, Density.A)
    first = frozen("spring")
    label(0, Density.D)
    label(4, Density.D)
    assert (len(first), frozen("spring")) == (4, first)
    assert sorted(each.density for each in frozen("summer")) == list("aaadd")
    training = site.db.value("SELECT count(*) FROM patients WHERE split = 'train'")
    assert [each.grade for each in data.unlabelled("job")] == [-1] * training


@pytest.mark.slow
def test_a_site_that_joins_late_gets_the_current_model_without_a_job(federation):
    made = federation.json("run", federation.job("current", "rounds = 0"))
    current = federation.json("release", made["job"])["model"]
    with RunningSite(federation.folder / "late") as late:
        densa_in_process("enroll", federation.coordinator.invite("late"), "--home", late.home)
        densa_in_process("policy", "accept", "--home", late.home)
        (entry,) = eventually(lambda: [e for e in late.site.models.entries() if e.validation])
        assert (entry.id, entry.signed, entry.state) == (current, True, "validated")
        assert densa_json("status", "--home", late.home)["patients_needed"] == 30
        assert list(late.site.audit.totals("sent")) == ["public_key", "capabilities"]

    (late.home / "models" / current / "model.onnx").write_bytes(b"damaged")
    assert densa_json("model", "fetch", "--home", late.home) == {"id": current, "new": True}
    assert late.site.models.has_intact_bundle(current)
    member = late.site.membership()
    key, url = load_key(late.site.keys / member.key_file), f"https://{member.address}/v1/model"
    with httpx.Client(verify=pinned_tls_context(member.authority)) as http:
        for signed, route, status in (
            (b"something else", "", 403),
            (SIGNED_MESSAGES[MODEL_ROUTE], f"/{current}/history.json", 404),
        ):
            claim = {"public_key": public_pem(key), "proof": sign(key, signed)}
            assert http.post(url + route, json=claim).status_code == status
    federation.densa("revoke", "late")
    assert "revoked" in densa_in_process("model", "fetch", "--home", late.home, status=1).stderr
