"""An operator's tasks in Chromium, on a real site with a real Orthanc."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from agent.backfill.progress import backfill_progress
from agent.health.operator_tasks import TASKS
from agent.labels import uploads
from enrollment.scopes import Role
from ris_bridge.exports.reader import read_export
from runtime import processes
from tests.support.browser import PASSWORD, chromium, inspect, open_page
from tests.support.daemons import RunningSite, eventually, free_port
from tests.support.dicomweb import mock_archive
from tests.support.images import copies, enter, study, write_site
from tests.support.models import add
from tests.support.pacs import Orthanc, dcmtk
from tests.support.ris import densities, label
from tests.support.traces import holders

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def _site(folder, **settings):
    running = RunningSite(folder / "north", **settings)
    running.site.users.add("ada", Role.OPERATOR, PASSWORD)
    running.url = f"http://127.0.0.1:{running.port}"
    return running


def _operator(browser, running, **options):
    page = open_page(browser, running.url, **options)
    page.goto("/console/overview")
    page.get_by_label("Name").fill("ada")
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Sign in").press("Enter")
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    return page


def _press(page, name, role="button"):
    """By keyboard, once a form that has just changed accepts that."""
    control = page.get_by_role(role, name=name)
    expect(control).to_be_enabled()
    control.press("Enter")


def _upload(page, name, content):
    page.get_by_label("File", exact=True).set_input_files(
        {"name": name, "mimeType": "text/csv", "buffer": content}
    )
    _press(page, "Upload and check")


def _too_large(folder):
    with (path := folder / "large.csv").open("wb") as file:
        file.truncate((uploads.MAX_UPLOAD_MB + 2) << 20)
    return path


def _started_by(site):
    return {each["details"]["by"] for each in site.audit.entries("operation_started")}


def test_an_export_is_checked_with_its_options_imported_and_deleted(browser, tmp_path):
    rows = [f"Auftrag;{MARKUP};Tag;Name", "PLANTED1;c;01.02.2025;Planted Müller"]
    rows += ["PLANTED2;b;01.02.2025;Planted", f"PLANTED3;{MARKUP};;Planted", ";a;;Planted"]
    with _site(tmp_path) as north:
        enter(north.site, "PLANTED1", "P")
        page = _operator(browser, north)
        for task in TASKS:
            expect(page.get_by_role("link", name=task.title)).to_have_attribute("href", task.path)
        inspect(page, "checklist")
        _press(page, "Tasks", "link")
        expect(page.get_by_role("heading", name="Tasks")).to_be_visible()
        inspect(page, "tasks")
        _press(page, "Import labels", "link")
        expect(page.get_by_role("heading", name="Upload an export")).to_be_visible()
        field, large = page.get_by_label("File", exact=True), _too_large(tmp_path)
        page.wait_for_load_state()
        field.set_input_files(large)
        assert "larger than 100 MB" in field.evaluate("field => field.validationMessage")
        large.unlink()
        _upload(page, f"Planted {MARKUP}.csv", "\r\n".join(rows).encode("cp1252"))
        expect(page.get_by_text("is not text in the encoding")).to_be_visible()
        page.get_by_label("Text encoding").select_option("cp1252")
        _press(page, "Check again")
        expect(page.get_by_text("None of the first 50 rows is a header")).to_be_visible()
        inspect(page, "labels-options")
        page.get_by_label("Accession numbers").fill("Auftrag")
        page.locator("[name=density_column]").fill(MARKUP)
        page.get_by_label("Study dates").fill("Tag")
        page.get_by_label("01/02/2025 means").select_option(label="1 February")
        _press(page, "Check again")
        expect(page.get_by_role("heading", name=f"Dry run of Planted {MARKUP}")).to_be_visible()
        expect(page.get_by_text("Read 2 labels and rejected 2 rows. Nothing")).to_be_visible()
        expect(page.get_by_text("not one of a, b, c and d. Row 4")).to_be_visible()
        inspect(page, "labels-dry-run")
        assert densities(north.site) == {}
        _press(page, "Import 2 labels")
        expect(page.get_by_text("2 were new or changed")).to_be_visible()
        inspect(page, "labels-imported")
        assert densities(north.site)["PLANTED1"] == "c"
        evidence = north.site.db.value("SELECT evidence FROM labels WHERE accession = 'PLANTED2'")
        assert ("2025-02-01" in evidence, "2025-01-02" in evidence) == (True, False)
        assert north.site.audit.entries("labels_imported")[0]["details"]["by"] == "user ada"
        assert holders(tmp_path, "Planted") == []
        assert "PLANTED" not in north.log.read_text() + str(north.site.audit.entries())


def test_an_upload_works_without_javascript_and_does_not_outlast_a_crash(browser, tmp_path):
    with _site(tmp_path) as north:
        page = _operator(browser, north, java_script_enabled=False)
        _press(page, "Import labels", "link")
        page.get_by_label("File", exact=True).set_input_files(_too_large(tmp_path))
        _press(page, "Upload and check")
        expect(page.get_by_text("The file is larger than 100 MB")).to_be_visible()
        _press(page, "Back to the page", "link")
        _upload(page, "labels.csv", b"accession,density,name\nA1,b,Planted\n")
        expect(page.get_by_text("Checking a label export")).to_be_visible()
        eventually(lambda: "Import 1 label" in page.request.get(page.url).text())
        page.reload()
        expect(page.get_by_role("button", name="Import 1 label")).to_be_visible()
        assert holders(north.home, "Planted")
        processes.kill(north.process)
        north.start()
        assert holders(north.home, "Planted") == []
        _press(page, "Import 1 label")
        expect(page.get_by_text("That upload is no longer here")).to_be_visible()


def test_orthanc_is_tested_and_a_backfill_is_estimated_paused_and_cancelled(browser, tmp_path):
    settings = {
        "backfill__reserve_mb": 1,
        "backfill__studies_per_minute": 60_000,
        "dicom__pacs": ["ORTHANC@127.0.0.1"],
        "results__pacs": f"ABSENT@127.0.0.1:{free_port()}",
    }
    with (
        Orthanc(tmp_path / "orthanc") as orthanc,
        _site(tmp_path, backfill__pacs=orthanc.address, **settings) as north,
    ):
        site = north.site
        orthanc.introduce(north)
        orthanc.upload(copies(study()[0], 3, "MARCH", StudyDate="20240305"))
        page = _operator(browser, north)
        _press(page, "Test the PACS connection", "link")
        _press(page, "Test the connection")
        expect(page.get_by_text(f"Works {orthanc.address} answers C-ECHO")).to_be_visible()
        expect(page.locator("p", has=page.get_by_text("Fails"))).to_contain_text("ABSENT@")
        assert dcmtk("echoscu", north, calling="STRANGER").returncode
        expect(page.get_by_text("STRANGER@127.0.0.1")).to_be_visible()
        inspect(page, "pacs")
        assert _started_by(site) == {"user ada"}

        page.goto("/console/tasks/backfill")
        page.get_by_label("First study date").fill("2024-03-01")
        page.get_by_label("Last study date").fill("2024-03-31")
        _press(page, "Estimate")
        expect(page.get_by_text("3 studies to fetch: at least")).to_be_visible()
        inspect(page, "backfill-estimate")
        assert site.studies.count() == 0

        def start_and_hold():
            """Without room on the disk it waits after its search, however fast the host is."""
            site.settings_file.change({"backfill.reserve_mb": 2**40})
            _press(page, "Start fetching")
            expect(
                page.get_by_text("0 of 3 studies fetched. Waiting: The disk is down")
            ).to_be_visible()

        start_and_hold()
        page.once("dialog", lambda dialog: dialog.accept())
        _press(page, "Cancel it")
        expect(page.get_by_text("cancelled, 0 of 3 studies fetched")).to_be_visible()
        page.get_by_label("First study date").fill("2024-03-01")
        page.get_by_label("Last study date").fill("2024-03-31")
        start_and_hold()
        _press(page, "Pause")
        expect(page.get_by_text("It is paused")).to_be_visible()
        site.settings_file.change({"backfill.reserve_mb": 1})
        inspect(page, "backfill-paused")
        assert backfill_progress(site).fetched == 0
        _press(page, "Resume")
        expect(page.get_by_text("done, 3 of 3 studies fetched")).to_be_visible()
        eventually(lambda: site.studies.count() == 3)


def _inspect_report(page, name, heading):
    """The report's own styles apply. Its sandbox would stop axe-core, which reads a copy."""
    with page.expect_download() as download:
        _press(page, "Download it", "link")
    _press(page, "Open the report", "link")
    expect(page.get_by_role("heading", name=heading)).to_be_visible()
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    assert page.faults == []
    copy = page.context.new_page()
    copy.faults = []
    copy.set_content(Path(download.value.path()).read_text())
    inspect(copy, name)
    copy.close()


def test_a_model_is_adapted_gets_a_threshold_and_has_its_reports(browser, bundle, tmp_path):
    folder = write_site(tmp_path / "in", 36)
    with _site(tmp_path, validation__min_kappa=-1) as north:
        site, page = north.site, _operator(browser, north)
        parent = add(site, bundle)
        _press(page, "Adapt a model", "link")
        _press(page, "Adapt")
        expect(page.get_by_text("but at least 30 are needed")).to_be_visible()
        north.serve_model(bundle)
        north.send(sorted(folder.rglob("*.dcm")))
        label(site, read_export(folder / "labels.csv").labels)
        eventually(lambda: len(site.studies.assessed_by(parent)) == 36)
        _press(page, "Adapt")
        expect(page.get_by_text(f"is model {parent}, adapted to this site")).to_be_visible()
        inspect(page, "adaptation")
        adapted = site.models.get(None).id
        assert site.models.manifest(adapted).local_heads.patients == 36

        _press(page, "Choose its operating point", "link")
        _press(page, "Compare thresholds")
        expect(page.get_by_role("radio", name="0.5 (now)")).to_be_disabled()
        page.get_by_role("radio", name="0.3").press("Space")
        _press(page, "Make a model with this threshold")
        expect(page.get_by_text(f"is model {adapted}, with the threshold 0.3")).to_be_visible()
        inspect(page, "operating-point")
        assert site.models.manifest(site.models.get(None).id).dense_line.threshold == 0.3
        page.get_by_label("Dense breasts to find").fill("60")
        _press(page, "Make a model with this sensitivity")
        expect(page.get_by_text("a sensitivity of 60%: done")).to_be_visible()
        assert site.models.get(None).validation.dense.sensitivity >= 0.6
        assert site.models.serving_id() == parent

        page.goto("/console/tasks/gain")
        _press(page, "Write a new report")
        expect(page.get_by_role("link", name="Open the report")).to_be_visible()
        inspect(page, "gain")
        _inspect_report(page, "gain-report", "What north gains by joining")

        page.goto("/console/tasks/agreement")
        page.get_by_label("First study date").fill("2001-02-03")
        _press(page, "Write a new report")
        expect(page.get_by_role("link", name="Open the report")).to_be_visible()
        inspect(page, "agreement")
        _inspect_report(page, "agreement-report", "Densa and the radiologists of north")
        expect(page.get_by_text("36 studies from 2001-02-03 on")).to_be_visible()
        assert _started_by(site) == {"user ada"}
        assert "libtorch" not in Path(f"/proc/{north.process.pid}/maps").read_text()


def test_a_dicomweb_archive_is_tested_and_a_wrong_token_is_shown(browser, tmp_path):
    with (
        mock_archive() as archive,
        _site(tmp_path, dicom__enabled=False, results__pacs=archive.url) as north,
    ):
        page = _operator(browser, north)
        page.goto("/console/tasks/pacs")
        _press(page, "Test the connection")
        expect(page.get_by_text(f"Works {archive.url} answers QIDO-RS")).to_be_visible()
        expect(page.locator("#incoming")).to_contain_text("Switched off")
        expect(page.locator("#incoming")).to_contain_text(f"{north.url}/dicomweb")
        north.http.post("/dicomweb/studies", headers={"Authorization": "Bearer wrong"})
        expect(page.locator("#incoming")).to_contain_text("--scope store")
        inspect(page, "pacs-dicomweb")
