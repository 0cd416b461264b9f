"""The console in a real browser, on a real site and coordinator that have planted identifiers."""

import json
import zipfile
from datetime import date, timedelta

import pytest
from playwright.sync_api import expect

from agent.home.coordinator import CoordinatorHome
from agent.participation.job_approval import policy_acceptance_problem
from enrollment.scopes import Role
from tests.support.browser import PASSWORD, chromium, inspect, open_page, sign_in
from tests.support.daemons import (
    RunningCoordinator,
    RunningSite,
    densa_in_process,
    eventually,
    free_port,
)
from tests.support.images import another, copies, save, today
from tests.support.ris import C, densities, label, oru, tell
from tests.support.traces import holders

MARKUP = "<img><script>alert(1)</script>"  # an equals sign would end a DICOM name
PATIENT = {
    "PatientName": f"Planted{MARKUP}^Perpetua",
    "PatientID": "PLANTEDID1",
    "PatientBirthDate": "19610417",
    "ReferringPhysicianName": "Planted^Referrer",
}
JOB = f"""
name = "first"
description = "{MARKUP}"
weights = "random"
stages = 1
rounds = 2
recipe = {{height = 32, width = 32}}
"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def north(tmp_path_factory):
    thresholds = {
        "validation__min_patients": 2,
        "validation__min_kappa": -1,
        "policy__min_cohort": 2,
    }
    home = tmp_path_factory.mktemp("console") / "north"
    with RunningSite(
        home, policy__approval="manual", labels__language="en", **thresholds
    ) as running:
        for role in Role:
            running.site.users.add(role, role, PASSWORD)
        running.url = f"http://127.0.0.1:{running.port}"
        yield running


@pytest.fixture(scope="module")
def coordinator(north):
    running, port = RunningCoordinator(north.home.with_name("coordinator")), free_port()
    running.coordinator_home, running.url = (
        CoordinatorHome(running.home),
        f"http://127.0.0.1:{port}",
    )
    running.coordinator_home.settings_file.change({"http.port": port})
    running.coordinator_home.users.add("operator", Role.OPERATOR, PASSWORD)
    with running:
        yield running


@pytest.fixture(scope="module")
def operator(browser, north):
    page = open_page(browser, north.url)
    page.goto("/")
    inspect(page, "sign-in")
    sign_in(page, "operator")
    return page


@pytest.fixture(scope="module")
def coordinator_page(browser, coordinator):
    page = open_page(browser, coordinator.url)
    eventually(lambda: "Serving the console" in coordinator.log.read_text())
    page.goto("/")
    sign_in(page, "operator")
    return page


def test_a_new_site_says_what_remains(operator, coordinator_page):
    expect(operator.get_by_role("heading", name="Before going live: 6 steps")).to_be_visible()
    for name in ("Overview", "Worklist", "Models", "Federation"):
        operator.get_by_role("link", name=name, exact=True).click()
        inspect(operator, f"{name.lower()}-empty")
    operator.goto("/console/study?accession=NONE")
    inspect(operator, "study-empty")
    inspect(coordinator_page, "coordinator-empty")


@pytest.fixture(scope="module")
def trained(north, coordinator, operator):
    """The operator accepts the policy and approves a job, which waits for that."""
    folder, labels = north.home.with_name("in"), {}
    for density in "abcd":
        image = today(density, density=density)[0]
        north.send(
            save(list(copies(image, 8, f"PLANTED{density}", PatientName="Planted^Pia")), folder)
        )
        labels |= {f"PLANTED{density}{number}": density for number in range(8)}
    label(north.site, labels)
    densa_in_process("enroll", coordinator.invite("north"), "--home", north.home)
    eventually(lambda: not north.site.spool.count())
    assert (
        coordinator.coordinator_home.sites.all()[0].seen_at,
        bool(policy_acceptance_problem(north.site)),
    ) == (
        None,
        True,
    )
    operator.goto("/console/federation")
    operator.get_by_role("button", name="Accept this policy").click()
    (path := folder / "job.toml").write_text(JOB)
    job = json.loads(coordinator.densa_in_process("run", path, "--detach", "--json").stdout)["job"]
    eventually(
        lambda: any(
            "approval" in each for each in coordinator.coordinator_home.jobs.progress(job).notes
        )
    )
    operator.goto("/console/federation")
    expect(operator.get_by_text(MARKUP, exact=True)).to_be_visible()
    inspect(operator, "federation-waiting")
    assert set(north.site.audit.totals("sent")) == {"public_key", "capabilities", "refusal"}
    operator.get_by_role("button", name="Approve").click()
    coordinator.densa_in_process("follow", job)
    return eventually(lambda: [each for each in north.site.models.entries() if each.validation])[0]


def test_an_approved_job_shows_at_both_ends(trained, north, operator, coordinator_page):
    assert north.site.audit.entries("job_approved")[0]["details"]["by"] == "user operator"
    operator.goto("/console/federation")
    expect(operator.get_by_role("rowheader", name="feature_sums")).to_be_visible()
    inspect(operator, "federation")
    coordinator_page.reload()
    expect(coordinator_page.locator("polyline")).to_have_count(1)
    expect(coordinator_page.get_by_role("heading", name="Jobs on the same")).to_be_visible()
    inspect(coordinator_page, "coordinator")
    coordinator_page.get_by_role("link", name="Model card").click()
    expect(coordinator_page).to_have_title("Model card of first · Densa coordinator")
    expect(coordinator_page.get_by_role("rowheader", name="Round kept")).to_be_visible()
    inspect(coordinator_page, "model-card")
    coordinator_page.get_by_role("link", name="Full report").click()
    expect(coordinator_page.get_by_text(MARKUP)).to_be_visible()
    assert coordinator_page.faults == []


@pytest.fixture(scope="module")
def serving(trained, north, operator):
    operator.goto("/console/models")
    operator.get_by_role("button", name="Promote", exact=True).click()
    expect(operator.get_by_text("Serving", exact=True)).to_be_visible()
    return trained


def test_a_reader_follows_a_link_through_sign_in_and_corrects_the_study(serving, north, browser):
    folder, year_ago = north.home.with_name("in"), f"{date.today() - timedelta(days=370):%Y%m%d}"
    images = today("PLANTED/1&2", **PATIENT)
    spot = another(images[0], "implant", BreastImplantPresent="YES")
    north.send(save([*today("PLANTED0", StudyDate=year_ago, **PATIENT), spot, *images], folder))
    eventually(lambda: not north.site.spool.has_background_jobs())
    tell(north.site, oru(C, accession="PLANTED0", patient="PLANTEDID1"))
    page = open_page(browser, north.url)
    page.goto("/console/study?accession=PLANTED%2F1%262")
    sign_in(page, "reader")
    result = north.result(images[0].StudyInstanceUID)
    expect(page.get_by_role("button", name=f"Confirm {result['density']}")).to_be_visible()
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Planted{MARKUP}, Perpetua")
    expect(page.get_by_text("implant that was not displaced")).to_be_visible()
    expect(page.get_by_label("Earlier studies")).to_contain_text("PLANTED0")
    views = page.locator("figure img")
    assert [each.get_attribute("alt")[11:] for each in views.all()] == [
        "R CC",
        "L CC",
        "R MLO",
        "L MLO",
    ]
    page.wait_for_function("[...document.images].every(each => each.naturalWidth > 99)")
    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == result["description"]

    other = "a" if result["density"] != "a" else "b"
    page.get_by_role("button", name=f"Correct to {other}").press("Enter")
    expect(page.get_by_role("status")).to_contain_text("Saved")
    assert densities(north.site)["PLANTED/1&2"] == other
    inspect(page, "study")
    page.get_by_role("link", name="Worklist").click()
    inspect(page, "worklist")
    page.get_by_role("link", name="Disagreement").click()
    page.get_by_label("Accession number, ID or name").fill("planted<img")
    page.get_by_role("button", name="Search").click()
    page.get_by_role("link", name="PLANTED/1&2").click()
    expect(page.get_by_text("1961-04-17")).to_be_visible()
    readers = {each["details"]["by"] for each in north.site.audit.entries("result_read")}
    assert readers == {"user reader", "token all"}
    page.goto("/console/models")
    expect(page.get_by_role("button", name="Roll back")).to_have_count(0)


def test_the_overview_follows_the_device_and_a_model_is_rolled_back(serving, north, operator):
    north.send(save(today("PLANTED3", SoftwareVersions=MARKUP), north.home.with_name("in")))
    eventually(lambda: any(e.software for e in north.site.drift_observations.sources()))
    densa_in_process("monitor", "show", "--home", north.home)
    operator.goto("/console/overview")
    expect(operator.get_by_label("Devices")).to_contain_text(MARKUP)
    inspect(operator, "overview")
    assert 'densa_device_distance{device="Densa phantom crisp"' in north.http.get("/metrics").text
    densa_in_process("model", "calibrate", "--home", north.home)
    operator.goto("/console/models")
    expect(operator.get_by_role("columnheader", name="Serving: ")).to_be_visible()
    inspect(operator, "models")
    operator.once("dialog", lambda dialog: dialog.accept())
    operator.get_by_role("button", name="Roll back").click()
    expect(operator.get_by_text("There is no serving model")).to_be_visible()
    (undone,) = north.site.audit.entries("model_rolled_back")
    assert undone["details"] == {"model": serving.id, "serving": None, "by": "user operator"}


def test_no_planted_identifier_is_in_logs_metrics_names_or_what_left(
    trained, north, coordinator, tmp_path
):
    images = today("PLANTED4", **PATIENT)
    images[1].PixelData = b"PLANTED"[:6]
    north.send(save(images, north.home.with_name("in")))
    north.result(images[0].StudyInstanceUID)
    north.http.post("/v1/predictions", files={"file": ("PLANTED.dcm", b"Planted")})
    north.http.get("/v1/studies", params={"accession_number": "PLANTED5", "wait": "PLANTED"})
    tell(north.site, oru("Planted " + C, accession="", patient="PLANTEDID1"))
    densa_in_process(
        "config", "set", "screening.test_patient_ids", '["PLANTED9"]', "--home", north.home
    )
    densa_in_process("patients", "opt-out", "PLANTEDID1", "--home", north.home)
    densa_in_process("support-bundle", tmp_path / "support.zip", "--home", north.home)
    zipfile.ZipFile(tmp_path / "support.zip").extractall(tmp_path / "out")
    for name, text in {
        "metrics": north.http.get("/metrics").text,
        "logs": north.log.read_text() + coordinator.log.read_text(),
        "names": " ".join(map(str, north.home.rglob("*"))),
        "audit": str(north.site.audit.entries()),
    }.items():
        (tmp_path / "out" / name).write_text(text)
    planted = ("PLANTED", "Planted", "Perpetua", "19610417", images[0].StudyInstanceUID)
    hashes = [row["pseudonym"] for row in north.site.db.rows("SELECT * FROM patients")]
    assert holders(north.home, "Perpetua"), "the search finds what is there"
    assert holders(tmp_path / "out", *planted, *hashes) == []
    assert holders(coordinator.home, *planted, *hashes) == []
    assert "Traceback" not in (tmp_path / "out/logs").read_text()
