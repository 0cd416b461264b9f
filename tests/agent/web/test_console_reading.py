"""A reader's day in real browsers, with studies that change while their pages are open."""

import re
from datetime import date, timedelta

import pytest
from playwright.sync_api import expect

from agent.daemon.http import serve_http
from agent.home.site import Site
from agent.pipeline.ingest import import_files
from agent.web.app import create_app
from birads.cautions import Caution, cautions_of
from birads.density import Density
from enrollment.scopes import Role
from tests.support.browser import PASSWORD, chromium, inspect, open_page, sign_in
from tests.support.daemons import eventually, free_port
from tests.support.firefox import ENTER, TAB, firefox
from tests.support.images import GENERATED_2D, copies, save, synthetic, today
from tests.support.in_process_site import InProcessSite
from tests.support.ris import densities, label

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def north(tmp_path_factory, synthetic_decoders, bundle):
    """The test decides when a study is assessed."""
    folder, decoders = tmp_path_factory.mktemp("reading"), synthetic_decoders
    site = Site.create(folder / "home", {"site": "north"}, split_key="tests")
    for name, role in (("ada", Role.READER), ("bob", Role.READER), ("olga", Role.OPERATOR)):
        site.users.add(name, role, PASSWORD)
    north = InProcessSite(site, decoders, folder / "in")
    north.serve(bundle)
    north.receive = lambda images: list(import_files(site, decoders, save(images, folder / "in")))
    with serve_http(create_app(site, decoders), "127.0.0.1", port := free_port(), None, ""):
        north.url = f"http://127.0.0.1:{port}"
        yield north


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def window(browser, north):
    """Opens a browser of its own for a user, at a study or else at the worklist."""
    pages = []

    def signed_in(name, accession=None, **options):
        pages.append(page := open_page(browser, north.url, **options))
        page.goto(f"/console/study?accession={accession}" if accession else "/console/worklist")
        sign_in(page, name)
        return page

    yield signed_in
    for page in pages:
        page.context.close()
        assert page.faults == []


def _button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def _choose(page, density):
    page.locator(f"button[name=density][value={density}]").click()


def _search(page, text):
    page.get_by_role("searchbox").fill(text)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    return page.get_by_role("rowheader").all_inner_texts()


def _stop_updates(page):
    page.route(
        re.compile("/studies/"),
        lambda route: route.abort() if route.request.resource_type == "fetch" else route.fallback(),
    )


def _two_views(accession, **attributes):
    """A study's CC views, and its MLO views, which look much denser."""
    fatty, dense = (today(accession, density=each, **attributes) for each in "ad")
    for first, second in zip(fatty, dense, strict=True):
        second.StudyInstanceUID = first.StudyInstanceUID
    return (
        [each for each in fatty if each.ViewPosition == "CC"],
        [each for each in dense if each.ViewPosition == "MLO"],
    )


def test_copy_gives_her_sentence_and_densas_category_is_marked(north, window):
    result = north.take(today("COPY", density="d"))
    hers = Density.B if result.density != "b" else Density.A
    page = window("ada", "COPY")
    assert "COPY" not in page.url + page.title()
    expect(page.get_by_text(f"For the report: {result.density}, from Densa")).to_be_visible()
    _button(page, f"Correct to {hers}").click()
    expect(page.get_by_text(f"For the report: {hers}, from you")).to_be_visible()
    _button(page, "Copy").click()
    expect(_button(page, "Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == hers.description
    expect(page.get_by_role("heading", name=f"{result.density} Densa's category")).to_be_visible()


def test_copy_gives_no_old_sentence_while_her_category_is_being_saved(north, window):
    result = north.take(today("QUICK", density="d"))
    page = window("ada", "QUICK")
    (report := page.context.new_page()).goto("/console/worklist")
    report.evaluate("navigator.clipboard.writeText('The last study')")
    correct = page.get_by_role("button", name="Correct to").first
    boxes = [each.bounding_box() for each in (correct, _button(page, "Copy"))]
    with north.site.db.transaction():  # her click waits for the database
        for box in boxes:
            page.mouse.click(box["x"] + 9, box["y"] + 9)
        eventually(lambda: report.evaluate("navigator.clipboard.readText()") != "The last study")
    expect(page.get_by_role("status")).to_contain_text("Saved")
    assert page.locator("#sentence").inner_text() != result.description
    assert report.evaluate("navigator.clipboard.readText()") == ""


def test_copy_rests_when_the_sentence_has_just_changed(north, window):
    result = north.take(today("SWAPPED", density="d"))
    page, hers = window("ada", "SWAPPED"), Density.B if result.density != "b" else Density.A
    page.evaluate("""() => new MutationObserver((_, observer) => {
        observer.disconnect();
        document.querySelector("[data-copy]").click();
    }).observe(sentence, {subtree: true, characterData: true})""")
    label(north.site, {"SWAPPED": hers})
    expect(page.locator("[data-copy]")).to_have_text(re.compile("[Cc]opied"))
    assert page.evaluate("navigator.clipboard.readText()") == ""
    _button(page, "Not copied").click()
    expect(_button(page, "Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == hers.description


def test_later_views_update_the_page_and_a_stale_click_is_refused(north, window):
    first, later = _two_views("LATER")
    before = north.take(first)
    live, stale = window("ada", "LATER"), window("bob", "LATER", java_script_enabled=False)
    inspect(live, "study-two-views")
    after = north.take(later)
    assert after.density != before.density
    expect(live.get_by_text("The result has changed")).to_be_visible()
    expect(live.locator("figure img")).to_have_count(4)

    _button(stale, f"Confirm {before.density}").click()
    expect(stale.get_by_role("alert")).to_contain_text("changed since this page was loaded")
    assert "LATER" not in densities(north.site)
    _button(live, f"Confirm {after.density}").click()
    expect(live.get_by_role("status")).to_contain_text("Saved")
    assert densities(north.site)["LATER"] == after.density


def test_a_study_that_becomes_another_womans_says_so_and_takes_no_old_click(north, window):
    north.take(today("MOVED", PatientName="Wrong^Wilma", PatientID="W1"))
    live, stale = window("ada", "MOVED"), window("bob", "MOVED")
    _stop_updates(stale)
    north.take(today("MOVED", PatientName="Right^Rita", PatientID="R1"))
    expect(live.get_by_role("heading", level=1)).to_have_text("Right, Rita")
    expect(live.get_by_text("The patient's details have changed")).to_be_visible()
    inspect(live, "study-changed")
    _choose(stale, "a")
    expect(stale.get_by_role("alert")).to_contain_text("not saved")
    assert "MOVED" not in densities(north.site)
    assert (_search(window("ada"), "wilma"), _search(window("ada"), "rita")) == ([], ["MOVED"])


@pytest.mark.parametrize(("next_user", "label"), [("ada", "a"), ("bob", None)])
def test_a_click_after_the_session_has_ended_is_saved_only_for_the_same_user(
    north, window, next_user, label
):
    north.take(today(accession := f"ENDED-{next_user}"))
    page = window("ada", accession)
    north.site.db.execute("UPDATE sessions SET expires_at = '2000'")
    expect(page.get_by_text("Your session has ended")).to_be_visible()
    _choose(page, "a")
    expect(page.get_by_role("alert")).to_contain_text("Your session had ended")
    sign_in(page, next_user)
    expect(page.get_by_role("heading", level=1)).to_contain_text(accession)
    said = "Saved: your category is a" if label else "It was made under another user's name"
    expect(page.get_by_text(said)).to_be_visible()
    assert densities(north.site).get(accession) == label


def test_two_windows_sign_in_and_an_old_one_signs_out(north, browser):
    north.take(today("WINDOWS"))
    first = open_page(browser, north.url)
    second = first.context.new_page()
    for page in (first, second):
        page.goto("/console/study?accession=WINDOWS")
    for page in (first, second):
        sign_in(page, "ada")
        expect(page.get_by_text("WINDOWS", exact=True).first).to_be_visible()
    _choose(first, "b")
    expect(first.get_by_role("status")).to_contain_text("Saved")
    _button(second, "Sign out").click()
    sign_in(second, "bob")
    _choose(first, "c")
    expect(first.get_by_role("alert")).to_contain_text("another user's name")
    assert densities(north.site)["WINDOWS"] == "b"

    _button(second, "Sign out").click()
    sign_in(second, "ada")
    _button(first, "Sign out").click()
    expect(first.get_by_role("heading", name="Sign in")).to_be_visible()
    second.reload()
    expect(second.get_by_role("heading", name="Sign in")).to_be_visible()
    first.context.close()


def test_a_window_whose_cookie_another_has_replaced_is_asked_to_sign_in_again(north, browser):
    """Two windows that a browser opens at the same moment each get a cookie, and one stays."""
    north.take(today("RESTORED"))
    first = open_page(browser, north.url)
    first.goto("/console/study?accession=RESTORED")
    first.context.clear_cookies()
    first.context.new_page().goto("/console/")
    sign_in(first, "ada")
    expect(first.get_by_role("heading", level=1)).to_have_text("Sign in")
    expect(first.get_by_role("alert")).to_contain_text("out of date")
    sign_in(first, "ada")
    expect(first.get_by_role("heading", level=1)).to_contain_text("RESTORED")
    first.context.close()


def test_a_colleagues_category_has_her_name_and_can_be_withdrawn(north, window):
    north.take(today("SHARED"))
    label(north.site, {"SHARED": "d"})
    ada, bob = window("ada", "SHARED"), window("bob", "SHARED")
    _choose(bob, "a")
    listed = ada.get_by_label("Radiologists' categories")
    expect(listed).to_have_text(re.compile(r"^\s*a from bob, \d{4}-\d\d-\d\d \d\d:\d\d\s*$"))
    expect(ada.get_by_role("button", name="Yours")).to_have_count(0)
    _choose(ada, "b")
    expect(listed).to_contain_text("b from you")
    assert densities(north.site)["SHARED"] == "b"
    inspect(ada, "study-two-readers")

    _button(ada, "Withdraw").click()
    expect(ada.get_by_role("status")).to_contain_text("withdrawn")
    assert densities(north.site)["SHARED"] == "a"
    _button(window("olga", "SHARED"), "Withdraw").click()
    expect(listed).to_contain_text("d from an export of reports")
    ada.get_by_text("History").click()
    expect(ada.get_by_text("olga withdrew the category from bob")).to_be_visible()
    audited = [each["details"] for each in north.site.audit.entries("label_withdrawn")]
    assert [(each["by"], each["author"]) for each in audited] == [
        ("user ada", "user ada"),
        ("user olga", "user bob"),
    ]


@pytest.fixture(scope="module")
def named(north):
    people = {
        "N1": {"PatientName": "MÜLLER^ANNA", "PatientID": "RD-P1"},
        "N2": {"PatientName": "Doe^Jane", "PatientID": "77", "IssuerOfPatientID": "EAST"},
        "N3": {
            "PatientName": "Yamada^Hanako=山田^花子",
            "PatientID": "77",
            "IssuerOfPatientID": "W",
        },
        "N4": {"PatientName": "Brown^Bo", "PatientID": "0042A17"},
        "0042A17": {"PatientName": "Smith^Jo", "PatientBirthDate": "19610417"},
    }
    for accession, attributes in people.items():
        north.take(today(accession, SpecificCharacterSet="ISO_IR 192", **attributes)[:1])


def test_search_finds_what_people_type_and_back_returns_to_the_results(named, window):
    page = window("ada")
    addresses = []
    page.on("request", lambda request: addresses.append(request.url))
    for text, found in {
        "Muller": ["N1"],
        "Jane Doe": ["N2"],
        "山田": ["N3"],
        "rd-p1": ["N1"],
        "0042": ["0042A17", "N4"],
        "77": ["N2", "N3"],
    }.items():
        assert sorted(_search(page, text)) == found, text
    inspect(page, "search")
    assert _search(page, "Muller") == ["N1"]
    page.get_by_role("link", name="N1").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("MÜLLER, ANNA")
    title = page.title()
    page.go_back()
    expect(page.get_by_role("rowheader")).to_have_text(["N1"])
    assert not re.search("(?i)ller|jane|%e5|rd-p1", " ".join([*addresses, title, page.title()]))
    other = window("bob")
    other.goto(page.url)
    expect(other.get_by_text("This search has expired")).to_be_visible()


def test_a_filter_keeps_the_search_and_paging_goes_both_ways(north, window, monkeypatch):
    monkeypatch.setattr("agent.results.worklist.WORKLIST_PAGE_SIZE", 2)
    implants = {"BreastImplantPresent": lambda number: "NO" if number == 2 else "YES"}
    north.take(list(copies(today()[0], 6, "PAGE", PatientName="Page^Pia", **implants)))
    page = window("ada", java_script_enabled=False)
    assert _search(page, "pia page") == ["PAGE5", "PAGE4"]
    for link, numbers in (
        ("Not assessed", "54"),
        ("Older studies", "31"),
        ("Older studies", "0"),
        ("Newer studies", "31"),
        ("Newer studies", "54"),
    ):
        page.get_by_role("link", name=link).click()
        expect(page.get_by_role("rowheader")).to_have_text([f"PAGE{each}" for each in numbers])
    expect(page.get_by_role("link", name="Newer studies")).to_have_count(0)
    expect(page.get_by_role("searchbox")).to_have_value("pia page")


def test_a_pending_study_keeps_the_focus_and_is_audited_once(north, window):
    page = window("ada", "PENDING")
    expect(page.get_by_text("has reached Densa")).to_be_visible()
    north.receive(images := today("PENDING"))
    expect(page.get_by_role("heading", name="Pending", exact=True)).to_be_visible()
    inspect(page, "study-pending")
    _button(page, "Record b").focus()
    north.assess()
    expect(page.get_by_text("Densa's category")).to_be_visible()
    for _ in range(2):
        page.wait_for_event("response", lambda response: response.status == 204)
    expect(page.locator("button[value=b]")).to_be_focused()
    expect(page.get_by_text("has changed")).to_be_hidden()
    north.site.buffered_audit.flush()
    reference = north.site.studies.get(images[0].StudyInstanceUID).reference
    reads = north.site.audit.entries("result_read")
    assert sum(reference in each["details"]["studies"] for each in reads) == 1


def test_a_study_of_volumes_says_which_view_to_route(north, window):
    north.take(today("VOLUMES", NumberOfFrames=50, Manufacturer="HOLOGIC, Inc."))
    expect(window("ada", "VOLUMES").get_by_label("Result")).to_contain_text(
        "Have PACS route the synthetic 2D view (C-View or Intelligent 2D)"
    )


def test_one_reason_for_all_images_comes_first(north, window):
    north.take(today("IMPLANTS", BreastImplantPresent="YES"))
    page = window("ada", "IMPLANTS")
    expect(page.get_by_label("Result")).to_contain_text(
        re.compile(r"Not assessed\s+A view with an implant .*all 4 images"), use_inner_text=False
    )
    expect(page.locator("figure")).to_have_count(0)
    inspect(page, "study-set-aside")


@pytest.fixture(scope="module")
def with_priors(north):
    """The results of one woman's studies, oldest first."""
    patient = {"PatientName": "Featherstonehaugh-Cholmondeley^Wilhelmina", "PatientID": "NARROW"}
    results = []
    for years, density in ((6, "d"), (4, "d"), (2, "c"), (0, "b")):
        day = f"{date.today() - timedelta(days=365 * years):%Y%m%d}"
        images = today(f"NARROW{years or ''}", density=density, StudyDate=day, **patient)
        results.append(north.take(images))
    label(north.site, {"NARROW6": "d", "NARROW2": "b"})
    return results


def test_the_scale_and_the_trend_show_the_scores_and_nothing_withheld(north, with_priors, window):
    def centres(selector, axis, size):
        boxes = [each.bounding_box() for each in page.locator(selector).all()]
        return [box[axis] + box[size] / 2 for box in boxes]

    north.site.studies.mark_shown(*(each.study_instance_uid for each in with_priors[1:]))
    north.site.db.execute("UPDATE studies SET shown_at = NULL WHERE accession = 'NARROW6'")
    north.site.settings_file.change({"labels.withhold_share": 1})
    try:
        page = window("ada", "NARROW")
        expect(page.get_by_label("Earlier studies")).to_contain_text("withheld")
        assert page.locator(".trend circle").count() == 3
    finally:
        north.site.settings_file.change({"labels.withhold_share": 0})
    expect(page.locator(".trend circle")).to_have_count(4)
    assert page.locator(".trend line").count() == 3
    a, b, *_ = centres(".trend [class^=band]", "y", "height")
    drawn = [(y - a) / (b - a) for y in centres(".trend circle", "y", "height")]
    assert drawn == pytest.approx([each.score for each in with_priors], abs=0.02)
    labelled = [(y - a) / (b - a) for y in centres(".trend .radiologist", "y", "height")]
    assert labelled[:2] == pytest.approx([3, 1], abs=0.02)

    _, b, c, _ = centres(".scale svg:nth-of-type(2) rect", "x", "width")
    drawn = [1 + (x - b) / (c - b) for x in centres(".scale circle", "x", "width")]
    scores = [with_priors[-1].breasts[side].score for side in ("right", "left")]
    assert drawn == pytest.approx(scores, abs=0.02)
    expect(page.locator(".scale b")).to_have_text([f"{each:.2f}" for each in scores])


def test_the_trend_does_not_pass_a_priors_score_off_as_this_studys(north, window):
    patient = {"PatientName": "Implant^Ida", "PatientID": "IDA"}
    north.take(today("IDA-OLD", StudyDate="20200102", **patient)[:1])
    north.take(today("IDA", BreastImplantPresent="YES", **patient)[:1])
    page = window("ada", "IDA")
    expect(page.locator(".trend circle")).to_have_count(1)
    expect(page.locator(".trend figcaption")).to_contain_text("This study has no score")
    expect(page.locator(".trend figcaption")).not_to_contain_text("The last is this study")


def test_the_kind_of_image_and_every_caution_are_named(north, window):
    result = north.take(today("SYNTHETIC", ImageType=GENERATED_2D)[:1])
    page = window("ada", "SYNTHETIC")
    expected = {Caution.FORCED_MODEL, Caution.FEW_VIEWS, Caution.UNVALIDATED_KIND}
    assert expected <= {*cautions_of(result)}
    sentences = [each.sentence for each in cautions_of(result)]
    expect(page.get_by_label("Cautions").get_by_role("listitem")).to_have_text(sentences)
    expect(page.get_by_text(re.compile("CC, synthetic 2D"))).to_be_visible()
    inspect(page, "study-synthetic")
    _choose(page, "a")
    expect(page.locator("#sentence")).to_have_text("The breast is almost entirely fatty.")


def test_a_prior_is_pending_until_it_is_scored_and_another_kind_is_not_joined(north, window):
    patient = {"PatientName": "Mixed^Mia", "PatientID": "MIXED"}
    first, second, *_ = today("MIXED", **patient)
    north.take([first, synthetic(first), synthetic(second)])
    north.receive(today("MIXED-OLD", StudyDate="20200102", **patient)[:1])
    page = window("ada", "MIXED")
    expect(page.locator(".pair figure:has(img)")).to_have_text(["L CC, 2D", "L MLO, synthetic 2D"])
    expect(page.get_by_text("L CC (synthetic 2D):")).to_be_visible()
    expect(page.get_by_label("Earlier studies")).to_contain_text("Pending")
    north.assess()
    expect(page.locator(".trend")).to_contain_text("different kinds of image")
    expect(page.get_by_label("Earlier studies")).not_to_contain_text("Pending")
    assert (page.locator(".trend circle").count(), page.locator(".trend line").count()) == (2, 0)


@pytest.mark.usefixtures("with_priors")
def test_a_narrow_window_shows_the_patient_the_category_and_saved_together(window):
    page = window("ada", "NARROW", viewport={"width": 420, "height": 800})
    _choose(page, "b")
    for part in (page.get_by_role("status"), page.locator("h1"), page.locator(".category")):
        expect(part).to_be_in_viewport(ratio=1)
    inspect(page, "study-trend")
    _button(page, "Menu").press("Enter")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Worklist")).to_be_visible()
    inspect(page, "worklist-full")


def test_the_main_path_in_firefox(north, tmp_path):
    first, later = _two_views("FOX", PatientName="Fuchs^Frieda")
    north.take(first)
    with firefox(tmp_path / "profile") as tab:
        tab.command("setViewport", viewport={"width": 420, "height": 800})
        tab.command("navigate", url=f"{north.url}/console/", wait="complete")
        tab.wait_for("document.activeElement.name == 'name'")
        tab.type(f"ada{TAB}{PASSWORD}{ENTER}")
        tab.click("#text")
        tab.type(f"frieda fuchs{ENTER}")
        tab.wait_for_text("Search results")
        tab.click("tbody a")
        tab.wait_for("document.images.length == 2 && document.images[1].naturalWidth > 99")
        tab.command("traverseHistory", delta=-1)
        tab.wait_for_text("Search results")
        tab.click("tbody a")
        tab.wait_for_text("Densa's category")
        north.take(later)
        tab.wait_for_text("The result has changed")
        tab.click("button[value=d]")
        tab.wait_for_text("Saved: your category is d")
        tab.click("[data-copy]")
        tab.wait_for_text("Copied")
        assert tab.evaluate("navigator.clipboard.readText()") == Density.D.description
        assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert densities(north.site)["FOX"] == "d"
        tab.click("[popovertarget]")
        tab.click("#menu button")
        tab.wait_for("location.pathname == '/console/sign-in'")
        assert tab.faults == []
