"""What the coordinator shows of its sites: in the command, the alerts, the page and the metrics."""

import json
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from agent.daemon.http import serve_http
from agent.health.alerts import coordinator_alerts
from agent.home.coordinator import CoordinatorHome
from agent.participation.enrollment import join_federation
from agent.participation.job_approval import accept_policy
from agent.web.console.coordinator import create_coordinator_console
from birads.errors import DensaError
from birads.split import Split
from coordinator.candidates import Decision
from coordinator.fleet_reports import MAX_COUNTS_KEPT, Growth
from coordinator.recording_fleet_server import RecordingFleetServer
from coordinator.site_faults import describe_faults
from coordinator.site_queries import SiteQuery, query_sites
from enrollment.coordinator_client import pinned_tls_context
from enrollment.scopes import Role
from federation.fleet_report import FleetReport
from federation.job import Job
from federation.refusals import TaskRefusal
from store import lock
from store.database import timestamp
from tests.support.browser import PASSWORD, Visitor, chromium, inspect, open_page, sign_in
from tests.support.daemons import (
    RunningCoordinator,
    RunningSite,
    densa_in_process,
    densa_json,
    eventually,
    free_port,
    is_open,
    system_peer,
)
from tests.support.releases import finished_job, write_small_bundle

MARKUP = "<script>alert(1)</script>\x1b[2J"


def _ago(**span):
    return timestamp(datetime.now(UTC) - timedelta(**span))


@pytest.fixture
def home(tmp_path):
    """A coordinator that counts as running."""
    home = CoordinatorHome.create(tmp_path / "coordinator", f"127.0.0.1:{free_port()}")
    with lock.exclusive(home.lock):
        yield home


def _enrol(home, name, seen_at=None, **report):
    row = {"public_key": name, "name": name, "enrolled_at": _ago(days=400), "seen_at": seen_at}
    home.db.insert("sites", row)
    if report:
        _report(home, name, **report)


def _report(home, name, **report):
    (site,) = (each for each in home.sites.active() if each.name == name)
    home.fleet_reports.record_report(site, FleetReport(**{"software": "0.1.0"} | report))


def _rows(home):
    return {each["name"]: each for each in densa_json("coordinator", "sites", "--home", home.home)}


def _alerts(home):
    return {alert.code: alert.problem for alert in coordinator_alerts(home)}


def _samples(text):
    families = text_string_to_metric_families(text)
    return {
        (each.name, *(each.labels[key] for key in sorted(each.labels))): each.value
        for family in families
        for each in family.samples
    }


ONLINE = _ago(hours=-9)  # a test must not depend on how long it takes


@pytest.fixture
def fleet(home):
    _enrol(home, "north", ONLINE, labelled_patients=120, devices=[MARKUP], alerts=["mix_shifted"])
    _enrol(home, "south", ONLINE)
    home.fleet_reports.record_answer("south", "default", TaskRefusal.OFF_HOURS)
    _enrol(home, "east", _ago(days=3), labelled_patients=40, alerts=["agreement_fallen"])
    home.db.execute("UPDATE site_records SET reported_at = ? WHERE site = 'east'", [_ago(days=3)])
    _enrol(home, "west")
    _enrol(home, "lake", _ago(hours=2))
    home.fleet_reports.record_notice("lake")
    _enrol(home, "gone", _ago(days=9), labelled_patients=60)
    home.sites.revoke("gone")
    return home


def test_each_site_has_its_own_state_and_reason(fleet):
    rows = _rows(fleet)
    assert {name: (row["state"], row["reason"]) for name, row in rows.items()} == {
        "north": ("online", None),
        "south": ("online", "off_hours"),
        "east": ("offline", "offline"),
        "west": ("never_connected", "never_connected"),
        "lake": ("policy_not_accepted", "policy_not_accepted"),
        "gone": ("revoked", "revoked"),
    }
    released_keys = {"name", "public_key", "enrolled_at", "revoked_at", "seen_at", "rotated_at"}
    assert rows["north"].keys() > {*released_keys, "has_left"}
    assert [name for name, row in rows.items() if row["report_is_stale"]] == ["east"]
    assert rows["gone"]["report"] is None
    text = densa_in_process("coordinator", "sites", "--home", fleet.home).stdout
    assert "offline, stale report" in text
    assert "</script>?[2J" in text
    one = densa_in_process("coordinator", "sites", "south", "--home", fleet.home).stdout
    assert ("policy.hours" in one, "Enrolled" in one, "north" in one) == (True, True, False)
    densa_in_process("coordinator", "sites", "nowhere", "--home", fleet.home, status=1)


def test_a_reason_ends_when_the_site_takes_part_again(fleet):
    fleet.fleet_reports.record_answer("south", "default", None)
    fleet.db.execute("UPDATE sites SET seen_at = ? WHERE name = 'lake'", [ONLINE])
    rows = _rows(fleet)
    assert (rows["south"]["reason"], rows["lake"]["state"]) == (None, "online")


def test_a_stopped_coordinator_does_not_blame_its_sites(tmp_path):
    home = CoordinatorHome.create(tmp_path / "coordinator", "localhost:8443")
    _enrol(home, "north", _ago(days=3))
    assert (_rows(home)["north"]["state"], _alerts(home)) == ("unknown", {})


def test_growth_is_that_of_90_days_and_its_history_is_bounded(home):
    _enrol(home, "north", ONLINE, labelled_patients=30)
    assert home.fleet()[0].growth is None
    counts = [("north", _ago(days=days)[:10], 5000 - days) for days in range(8, 4000, 7)]
    home.db.execute_many("INSERT INTO site_patient_counts VALUES (?, ?, ?)", counts)
    _report(home, "north", labelled_patients=5000)
    assert home.fleet()[0].growth == Growth(92, _ago(days=90)[:10])
    assert home.db.value("SELECT count(*) FROM site_patient_counts") == MAX_COUNTS_KEPT

    home.db.execute("UPDATE site_records SET reported_at = ?", [_ago(days=1)])
    home.sites.revoke("north")
    home.db.insert("sites", {"public_key": "new", "name": "north", "enrolled_at": timestamp()})
    assert home.fleet()[-1].report is None, "the name may be another hospital's now"
    _report(home, "north", labelled_patients=30)
    assert home.fleet()[-1].growth is None


def test_alerts_begin_and_end(fleet):
    job = fleet.jobs.submit(Job())
    fleet.jobs.fail(job, DensaError("It failed.", "Resume it."))
    alerts = _alerts(fleet)
    assert alerts.pop("site_offline").endswith("east (offline), west (never connected).")
    assert (
        alerts.pop("no_quorum") == "A job needs 3 sites of the 5 that train, and 2 are connected."
    )
    assert alerts.pop("site_drift") == "Drift is reported by north (mix_shifted)."
    assert job in alerts.pop("job_failed")
    assert alerts == {}
    fleet.jobs.resume(job)
    fleet.settings_file.change({"monitor.site_offline_hours": 0})
    _report(fleet, "north")
    _report(fleet, "east", trains=False)
    fleet.sites.revoke("west")
    assert _alerts(fleet) == {}


def test_status_doctor_page_and_metrics_agree_and_the_metrics_need_a_token(fleet):
    at, port = ("--home", fleet.home), free_port()
    assert not fleet.has_console()
    densa_in_process("token", "create", "x", "--scope", "read", *at, status=1)
    token = densa_in_process("token", "create", "prometheus", *at).stdout.strip()
    assert fleet.has_console()
    fleet.users.add("ada", Role.READER, PASSWORD)
    url, bearer = f"http://127.0.0.1:{port}/metrics", {"Authorization": f"Bearer {token}"}
    with (
        serve_http(create_coordinator_console(fleet, port), "127.0.0.1", port, None, ""),
        Visitor(port) as visitor,
    ):
        form = visitor.get("").text.split('name="token" value="')[1].split('"')[0]
        page = visitor.post("sign-in", data={"token": form, "name": "ada", "password": PASSWORD})
        samples = _samples(visitor.get(url, headers=bearer).text)
        densa_in_process("token", "revoke", "prometheus", *at)
        assert [visitor.get(url, headers=each).status_code for each in ({}, bearer)] == [401, 401]
    problems = densa_json("status", *at)["problems"]
    codes = {each["code"] for each in problems}
    assert {"site_offline", "no_quorum", "site_drift"} <= codes
    assert {key[1] for key, count in samples.items() if key[0] == "densa_alerts" and count} == codes
    assert codes <= {each["check"] for each in densa_json("doctor", *at, status=1)}
    assert all(each["problem"] in page.text for each in problems)
    assert ("&lt;script&gt;" in page.text, "<script>alert" in page.text) == (True, False)
    assert samples["densa_site_labelled_patients", "north"] == 120
    assert samples["densa_site_not_training", "off_hours", "south"] == 1
    assert samples["densa_site_report_stale", "east"] == 1
    assert ("densa_site_labelled_patients", "east") not in samples


@pytest.fixture
def released(fleet, tmp_path):
    """r1 is recalled and r2 is current. A third model is held. south runs the first release."""
    bundle = write_small_bundle(tmp_path / "bundle")
    first, second, third = (finished_job(fleet, bundle) for _ in range(3))
    for job in (first, second):
        fleet.releases.release(job, None, "<b>Notes</b>", "ada")
    fleet.releases.recall("r1", "It <i>drifts</i>.", "ada")
    fleet.candidates.decide(third.id, Decision.NO_EVIDENCE, "No site has evaluated it.")
    _report(fleet, "north", model="0" * 16, base_model=first.model_id, labelled_patients=1240)
    _report(fleet, "east", model=second.model_id, devices=[MARKUP, "GE Senographe Pristina"])
    fleet.db.execute("UPDATE site_records SET reported_at = ? WHERE site = 'east'", [_ago(days=3)])
    fleet.db.execute("INSERT INTO site_patient_counts VALUES ('north', '2020-01-01', 900)")
    fleet.sites.record_capabilities("south", [])
    return fleet


def test_a_serving_model_is_named_by_its_release_and_a_recalled_one_alerts(released):
    text = densa_in_process("coordinator", "sites", "--home", released.home).stdout
    for words in (
        "derived from r1 (recalled)",
        "r2 (current)",
        "(+340 since",
        "manifest formats 2",
    ):
        assert words in text
    alerts, held = _alerts(released), released.candidates.all()[-1]
    assert alerts["site_serves_recalled"] == "A recalled model still serves at north (r1)."
    assert alerts["candidate_held"].endswith("is held. No site has evaluated it.")
    for model, standing in ((held.model, "candidate"), ("f" * 16, "unknown")):
        _report(released, "north", model=model)
        assert _rows(released)["north"]["serving"]["standing"] == standing
    released.releases.release(released.jobs.get(held.job), None, "", "ada")
    assert not _alerts(released).keys() & {"site_serves_recalled", "candidate_held"}
    released.releases.recall("r2", "Too.", "ada")
    assert "east (r2)" in _alerts(released)["site_serves_recalled"], "it is away, and does not know"


def test_a_job_tells_the_kinds_of_absence_apart(gateway):
    home = gateway.coordinator
    for name in ("east", "lake", "west"):
        gateway.enrol(name)
    home.sites.mark_seen(["east", "lake"])
    home.fleet_reports.record_notice("lake")
    sites = RecordingFleetServer(home.sites, home.fleet_reports)
    answer = query_sites(SiteQuery(job=Job(), split=Split.TRAIN), sites)
    assert describe_faults(answer.faults) == [
        "east was offline.",
        "lake had said that its policy was not accepted.",
        "west had not connected since enrolling.",
    ]


@pytest.mark.slow
def test_the_page_in_a_browser(released):
    fleet = released
    port = free_port()
    fleet.users.add("ada", Role.READER, PASSWORD)
    app = create_coordinator_console(fleet, port)
    with serve_http(app, "127.0.0.1", port, None, ""), chromium() as browser:
        page = open_page(browser, f"http://127.0.0.1:{port}")
        page.goto("/")
        sign_in(page, "ada")
        for text in ("Stale report", "Policy not accepted", "<script>alert(1)</script>"):
            expect(page.get_by_label("Sites")).to_contain_text(text)
        page.get_by_text("Older Densa").click()
        expect(page.get_by_text("It lacks manifest formats 2")).to_be_visible()
        expect(page.get_by_label("Releases")).to_contain_text("It <i>drifts</i>.")
        expect(page.get_by_label("Candidates")).to_contain_text("No site has evaluated it.")
        silent = [each for each in fleet.fleet() if each.is_member and not each.report]
        expect(page.get_by_label("Releases")).to_contain_text(f"unknown at {len(silent)} site")
        inspect(page, "coordinator-fleet")


@pytest.mark.slow
def test_real_daemons_report_and_prometheus_alerts_on_the_coordinator(tmp_path):
    prometheus = system_peer("prometheus", "prometheus")
    coordinator, port, web = RunningCoordinator(tmp_path / "coordinator"), free_port(), free_port()
    home = CoordinatorHome(coordinator.home)
    home.settings_file.change({"http.port": port})
    north = RunningSite(tmp_path / "north", policy__share_fleet_report=True)
    with coordinator:
        join_federation(north.site, coordinator.invite("north"))
        accept_policy(north.site, "test")
        with north:
            eventually(lambda: home.online() and home.fleet()[0].report)
            coordinator.densa_in_process("run", "phantoms", "--check", status=1)
            assert _rows(home)["north"]["reason"] == "too_few_patients"
            densa_in_process("policy", "withdraw", "--home", north.home)
            assert _rows(home)["north"]["state"] == "policy_not_accepted"
        home.jobs.fail(home.jobs.submit(Job(evaluators=["nobody"])), DensaError("No.", "None."))
        token = densa_in_process(
            "token", "create", "prometheus", "--home", home.home
        ).stdout.strip()
        sites_port = httpx.get(
            f"https://127.0.0.1:{coordinator.port}/metrics",
            headers={"Authorization": f"Bearer {token}"},
            verify=pinned_tls_context(home.authority.certificate()),
            trust_env=False,
        )
        assert sites_port.status_code == 404
        scrape = {
            "job_name": "densa-coordinator",
            "authorization": {"credentials": token},
            "static_configs": [{"targets": [f"127.0.0.1:{port}"]}],
        }
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(Path(__file__).parents[2] / "installers/alerts.yml")],
            "scrape_configs": [scrape],
        }
        (tmp_path / "prometheus.yml").write_text(json.dumps(config))
        command = [prometheus, "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        command.append(f"--web.listen-address=127.0.0.1:{web}")

        def pending():
            answer = httpx.get(f"http://127.0.0.1:{web}/api/v1/alerts", trust_env=False)
            alerts = answer.json()["data"]["alerts"] if answer.is_success else []
            return {(each["labels"]["alertname"], each["labels"].get("code")) for each in alerts}

        with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as server:
            try:
                eventually(lambda: is_open(web))
                eventually(lambda: pending() == {("DensaFederationNotTraining", "job_failed")})
            finally:
                server.terminate()
    assert "Traceback" not in coordinator.log.read_text() + north.log.read_text()
