"""An operator's pages in Chromium: one verdict, stale forms, and history as it was recorded."""

from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from agent.daemon.http import serve_http
from agent.health.operator_tasks import TASKS
from agent.home.coordinator import CoordinatorHome
from agent.home.daemon_state import read_daemon_state
from agent.home.job_kinds import JobKind
from agent.home.state_keys import CURRENT_TASK, CurrentTask
from agent.models.promotion import promote_model
from agent.models.validation import validate_model
from agent.participation.enrollment import join_federation
from agent.participation.job_approval import accept_policy, list_job_approvals
from agent.web.app import create_app
from agent.web.console.coordinator import create_coordinator_console
from coordinator.report.document import Heading, ReportTable, render_markdown
from enrollment.scopes import Role
from federation.job import Job
from federation.protocol import OutputKind
from store import lock
from store.database import timestamp
from tests.support.asking import JOB, ask, grow
from tests.support.browser import PASSWORD, Visitor, chromium, inspect, open_page, sign_in
from tests.support.daemons import (
    RunningCoordinator,
    RunningSite,
    densa_in_process,
    densa_json,
    eventually,
    free_port,
)
from tests.support.images import save, today
from tests.support.in_process_site import mock_pacs
from tests.support.local_federation import tiny
from tests.support.models import add, shifted
from tests.support.releases import finished_job

pytestmark = pytest.mark.slow

MARKUP = "<img src=x><script>alert(1)</script> [link](/console/) *bold*"
STALE = "has changed since this page was loaded"
LENIENT = {"validation.min_patients": 2, "policy.min_cohort": 2}


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Sign in as an operator. Without JavaScript a page does not update itself, and goes stale."""
    with ExitStack() as stack:

        def visit(home, port, path, name="ada", *, scripts=True):
            if not home.users.get(name):
                home.users.add(name, Role.OPERATOR, PASSWORD)
            page = open_page(browser, f"http://127.0.0.1:{port}", java_script_enabled=scripts)
            stack.callback(page.context.close)
            page.on("dialog", lambda dialog: dialog.accept())
            page.goto(f"/console/{path}")
            sign_in(page, name)
            return page

        yield visit


@pytest.fixture
def console(site, decoders, visit):
    """The console of a site with labelled patients, and without a daemon."""
    site.settings_file.change(LENIENT)
    accept_policy(site, "test")
    grow(site, 24)
    with serve_http(create_app(site, decoders), "127.0.0.1", port := free_port(), None, ""):
        yield lambda *arguments, **options: visit(site, port, *arguments, **options)


def _press(scope, name):
    """By keyboard, once a form that has just changed accepts that."""
    button = scope.get_by_role("button", name=name, exact=True)
    expect(button).to_be_enabled()
    button.press("Enter")


def _damage(site, model_id):
    (site.home / "models" / model_id / "model.onnx").write_bytes(b"damaged")


def test_status_metrics_and_console_give_one_verdict(tmp_path, small_bundle, visit):
    def agreed(state, *codes):
        def status_if_so():
            status = densa_json("status", "--home", north.home)
            found = [each["code"] for each in status["problems"]]
            return (status["verdict"]["state"], found) == (state, [*codes]) and status

        status = eventually(status_if_so)
        assert f'densa_verdict{{state="{state}"}} 1' in north.http.get("/metrics").text
        summary = status["verdict"]["summary"]
        assert summary in densa_in_process("status", "--home", north.home).stdout
        page.goto("/console/overview")
        expect(page.get_by_role("status")).to_have_text(summary)
        alerts = [" ".join(each.split()) for each in page.locator(".alerts li").all_inner_texts()]
        for shown, alert in zip(alerts, status["alerts"], strict=True):
            assert shown.startswith(alert.replace("`", ""))
        expect(page.locator(".alerts a")).to_have_count(len(codes))

    with mock_pacs() as pacs, RunningSite(tmp_path / "north", results__pacs=pacs.address) as north:
        site, settings = north.site, north.site.settings_file
        page = visit(site, north.port, "overview")
        agreed("not_live")
        settings.change(LENIENT | {"validation.min_kappa": -1})
        grow(site, 24)
        validate_model(site, model := add(site, small_bundle))
        settings.change({"validation.min_kappa": 0.4})
        promote_model(site, model, "The pilot starts today", "user bea")
        pacs.answer = 0xA700
        north.send(save(today(), tmp_path / "in"))
        valid = settings.path.read_text()
        settings.path.write_text(valid.replace("min_kappa", "min_kapa"))
        eventually(lambda: read_daemon_state(site).earlier_settings)
        agreed("needs_attention", "settings_invalid", "model_not_passed", "delivery_failing")
        for words in ("min_kapa", "its kappa is 0.00", "status A700"):
            expect(page.locator(".alerts")).to_contain_text(words)
        expect(page.locator(".alerts")).not_to_contain_text("The pilot")
        inspect(page, "overview-unhealthy")
        page.locator(".alerts").get_by_role("link", name="Check the host").first.click()
        _press(page, "Run the checks")
        expect(page.get_by_label("Findings")).to_contain_text("min_kapa")
        inspect(page, "checks")
        page.goto("/console/overview")
        page.get_by_role("link", name="Go to the models").click()
        override = page.get_by_text("user bea promoted it although its kappa is 0.00")
        expect(override).to_contain_text('The reason given: "The pilot starts today"')
        expect(page.locator(".mark.good")).to_have_count(0)
        inspect(page, "models-overruled")

        pacs.answer = 0
        settings.path.write_text(valid.replace("min_kappa = 0.4", "min_kappa = -1"))
        site.queue.retry_now(JobKind.DELIVER_TO_PACS)
        eventually(lambda: site.outbox.count_studies().sent)
        agreed("ok")
        assert site.outbox.count()["sent"] == 2
        expect(page.locator(".tiles")).to_contain_text("Results sent1 study")
        inspect(page, "overview-healthy")
        page.goto("/console/models")
        expect(page.locator(".mark.good")).to_have_text("Serving")
        inspect(page, "models-healthy")

        _damage(site, other := add(site, shifted(small_bundle, 0.1)))
        site.queue.put(JobKind.VALIDATE, other)
        expect(page.locator(f"#model-{other}")).to_contain_text("model.onnx is damaged")
        eventually(lambda: not site.queue.holds(JobKind.VALIDATE, other))
        assert site.audit.count("model_validation_failed") == 1, "the daemon tries only once"
        _damage(site, model)
        north.stop()
        assert densa_json("status", "--home", north.home)["verdict"]["state"] == "stopped"
        north.start()
        expect(page.get_by_text("Promoted, but cannot be loaded")).to_be_visible()
        inspect(page, "models-unloadable")


def test_finished_and_cancelled_jobs_do_not_wait(tmp_path, visit):
    coordinator = RunningCoordinator(tmp_path / "coordinator")
    north = RunningSite(tmp_path / "north", policy__min_cohort=2)
    accept_policy(north.site, "test")
    grow(north.site, 4)
    for wants in (OutputKind.FEATURE_SUMS, OutputKind.RECEIPT):
        ask(north.site, wants, tiny(name="finished"))
    north.site.settings_file.change({"policy.approval": "manual"})
    with coordinator:
        join_federation(north.site, coordinator.invite("north"))
        with north:
            job_id = CoordinatorHome(coordinator.home).jobs.submit(tiny(name="cancelled"))
            page = visit(north.site, north.port, "federation")
            expect(page.locator("section h3 a")).to_have_text(["cancelled"])
            inspect(page, "federation-one-waits")
            coordinator.densa_in_process("cancel", job_id)
            expect(page.get_by_text("No job is waiting")).to_be_visible()
            expect(page.get_by_label("Other jobs")).to_contain_text("The coordinator stopped it")
            assert "densa_jobs_awaiting_approval 0" in north.http.get("/metrics").text
            page.get_by_role("link", name="finished").first.click()
            _press(page, "Decline from now on")
            expect(page.get_by_role("status")).to_contain_text("after statistics had left")
            expect(page).to_have_title("Job finished · Densa north")
            inspect(page, "job-declined-late")


def test_a_stale_approval_or_acceptance_does_not_override_a_colleague(site, console):
    site.settings_file.change({"policy.approval": "manual"})
    ask(site, number=0)
    stale, colleague = console("federation", scripts=False), console("federation", "bea")
    _press(colleague, "Decline")
    expect(colleague.get_by_role("status")).to_contain_text("Declined by user bea")
    _press(stale, "Approve")
    expect(stale.get_by_text(f"The job {STALE}")).to_be_visible()
    assert list_job_approvals(site)[0].state == "declined"

    site.approvals.withdraw("test")
    stale.get_by_role("link", name="Back to the page").click()
    expect(stale.get_by_role("button", name="Accept this policy")).to_be_visible()
    accept_policy(site, "officer")
    site.approvals.withdraw("officer")
    _press(stale, "Accept this policy")
    expect(stale.get_by_text(f"The policy {STALE}")).to_be_visible()
    assert site.approvals.acceptance() is None
    stale.get_by_role("link", name="Back to the page").click()
    _press(stale, "Accept this policy")
    expect(stale.get_by_text("by user ada")).to_be_visible()


def test_a_click_does_not_reach_the_job_that_has_moved_under_the_pointer(site, console):
    site.settings_file.change({"policy.approval": "manual"})
    for job in (lower := tiny(name="lower"), upper := tiny(name="upper")):
        ask(site, job=job, number=0)
    page = console("federation")
    page.evaluate("""() => {
        const button = document.querySelector("[value=approved]");
        button.scrollIntoView({block: "end"});
        const {x, y} = button.getBoundingClientRect();
        addEventListener("submit", (event) => {
            window.sent = [event.target.action.split("/").pop(), !event.defaultPrevented];
            event.preventDefault();
        });
        new MutationObserver((_, observer) => {
            observer.disconnect();
            document.elementFromPoint(x + 9, y + 9).click();
        }).observe(main, {childList: true});
    }""")
    site.approvals.decide(upper.hash, "declined", "user bea")
    assert eventually(lambda: page.evaluate("refresh().then(() => window.sent)")) == [
        lower.hash,
        False,
    ]
    expect(page.get_by_role("button", name="Approve", exact=True)).to_be_enabled()


def test_a_policy_that_changes_while_it_is_read_says_so(site, console):
    site.approvals.withdraw("test")
    page = console("federation")
    notice = page.get_by_text("The policy has changed")
    expect(page.get_by_role("button", name="Accept this policy")).to_be_visible()
    expect(notice).to_be_hidden()
    site.settings_file.change({"policy.max_rounds": 77})
    page.evaluate("refresh()")
    expect(page.locator("details", has_text="Accept this policy")).to_contain_text("77")
    expect(notice).to_be_visible()


def test_every_page_has_its_own_title_and_plain_words(site, console, gateway):
    join_federation(site, gateway.invite("north"))
    page = console("overview")
    expect(page.locator(".tiles")).to_contain_text("FederationNot connected")
    menu = [each.get_attribute("href") for each in page.locator("#menu a").all()]
    paths = [*menu, *(each.path for each in TASKS), "/console/checks"]
    assert len({page.goto(path) and page.title() for path in paths}) == len(paths) > len(TASKS) + 1
    task = CurrentTask(name="autumn", round=0, rounds=0, wants="metrics", since=timestamp())
    site.shared_state.set(CURRENT_TASK, task)
    with lock.exclusive(site.lock):
        page.goto("/console/federation")
        expect(page.get_by_role("status")).to_contain_text("Job autumn is running.")


def test_a_refusal_is_history_once_the_policy_is_relaxed(site, console):
    site.settings_file.change({"policy.approval": "manual", "policy.max_rounds": 0})
    ask(site, number=0)
    page = console(f"jobs/{JOB.hash}")
    expect(page.get_by_text("An approval does not change that")).to_be_visible()
    expect(page.get_by_text("Refused automatically")).to_be_visible()
    inspect(page, "job-forbidden")
    site.settings_file.change({"policy.max_rounds": 10})
    expect(page.get_by_text("Today's policy allows")).to_be_visible()
    expect(page.get_by_text("An approval does not change that")).to_have_count(0)
    expect(page.get_by_text("Its reason then: the job is past")).to_be_visible()


def test_what_left_is_grouped_by_job_and_stays_readable_after_the_decision(site, console):
    site.settings_file.change({"policy.approval": "manual"})
    job = tiny(name="asked-often", description=MARKUP)
    for _ in range(23):
        ask(site, job=job, number=0)
    page = console("federation")
    _press(page, "Approve")
    expect(page.get_by_role("status")).to_contain_text("Approved by user ada")
    for wants in (OutputKind.FEATURE_SUMS, OutputKind.HISTOGRAM, OutputKind.RECEIPT):
        ask(site, wants, job)
    ask(site, number=0)
    page.reload()
    rows = page.get_by_label("What has left for this job").locator("tbody tr")
    expect(rows).to_contain_text(["awaits_approval", "feature_sums", "histogram", "receipt"])
    expect(rows).to_have_count(4)
    expect(page.locator(".timeline li")).to_contain_text(
        ["23 times", "Approved by user ada", "sent 2 messages", "ended"]
    )
    expect(page.get_by_text(MARKUP, exact=True)).to_be_visible()
    page.get_by_text("Each message").press("Enter")
    inspect(page, "job")
    page.get_by_role("link", name="All jobs").click()
    page.get_by_text("Each message").press("Enter")
    expect(page.get_by_label("Messages").get_by_role("link", name="asked-often")).to_have_count(4)
    inspect(page, "federation-messages")


def test_a_damaged_model_shows_its_cause_at_once(site, console, small_bundle):
    site.settings_file.change({"validation.min_kappa": -1})
    first, second = (add(site, shifted(small_bundle, by)) for by in (0, 0.1))
    for model in (first, second):
        validate_model(site, model)
        promote_model(site, model)
    page = console("models")
    expect(page.locator("#rollback")).to_contain_text(f"Model {first} serves again.")
    _damage(site, first)
    page.reload()
    expect(page.locator("#rollback")).to_contain_text("A rollback would be refused")
    _press(page, "Roll back")
    expect(page.get_by_text("Nothing was rolled back")).to_contain_text("model.onnx is damaged")
    assert site.models.serving_id() == second
    page.get_by_role("link", name="Back to the page").click()
    card = page.locator(f"#model-{first}")
    expect(card).to_contain_text("and passes")
    _press(card, "Validate again")
    expect(card.locator(".fault")).to_contain_text("model.onnx is damaged")
    expect(card).not_to_contain_text("and passes")
    card.get_by_text("History").click()
    inspect(page, "models-damaged")
    home = ("--home", site.home)
    assert "is damaged" in densa_in_process("model", "list", *home).stdout
    plan = densa_in_process("model", "rollback", "--dry-run", *home).stdout
    expect(page.locator("#rollback")).to_have_text(plan.replace("`", ""))
    add(site, shifted(small_bundle, 0))
    page.reload()
    expect(page.locator("#rollback")).to_contain_text("although the last attempt to validate")
    promote_model(site, first)
    assert site.models.get(first).validation_failure is None


def test_a_reason_outlasts_a_validation_and_a_promotion_shows_progress(site, console, small_bundle):
    model = add(site, small_bundle)
    site.queue.put(JobKind.VALIDATE, model)
    page = console("models")
    expect(page.get_by_text("The daemon is validating it")).to_be_visible()
    page.get_by_label("Reason to override").fill("The pilot st")
    validate_model(site, model)
    site.queue.finish(site.queue.next(JobKind.VALIDATE))
    expect(page.get_by_text("does not pass: its kappa")).to_be_visible()
    page.keyboard.type("arts today")
    with lock.exclusive(site.lock):  # as a daemon that is slow to load the model
        page.get_by_role("button", name="Promote anyway").click()
        waiting = page.get_by_label("Waiting for the daemon to load the model")
        expect(waiting).to_be_visible()
        page.reload()
        expect(waiting).to_be_visible()
        inspect(page, "models-promoting")
    expect(page.get_by_text(f"Promoting model {model}: done")).to_be_visible()
    (promoted,) = (each["details"] for each in site.audit.entries("model_promoted"))
    assert (promoted["by"], promoted["force"]) == ("user ada", "The pilot starts today")


def test_a_validation_in_the_console_follows_auto_promote(site, console, small_bundle):
    site.settings_file.change({"validation.min_kappa": -1, "validation.auto_promote": True})
    model, page = add(site, small_bundle), console("models")
    _press(page, "Validate")
    expect(page.get_by_text(f"Validating model {model}: done")).to_be_visible()
    assert site.models.serving_id() == model


def test_a_promotion_or_rollback_is_refused_after_a_colleagues(site, console, small_bundle):
    first, second, third = (add(site, shifted(small_bundle, by)) for by in (0, 0.1, 0.2))
    thresholds = site.settings.validation

    def promote_anyway():
        page.goto("/console/models")
        page.locator(f"#model-{third}").get_by_label("Reason to override").fill("Why not")
        return page.locator(f"#model-{third}").get_by_role("button", name="Promote anyway")

    site.models.promote(first, thresholds, "test")
    page = console("models", scripts=False)
    site.models.promote(second, thresholds, "test")
    site.models.promote(first, thresholds, "test")
    _press(page, "Roll back")
    expect(page.get_by_text(STALE)).to_be_visible()
    button = promote_anyway()
    validate_model(site, third)
    button.click()
    expect(page.get_by_text(STALE)).to_be_visible()
    with lock.exclusive(site.lock):  # the command has begun, and waits for the daemon
        promote_anyway().click()
        expect(page.get_by_text(f"Promoting model {third}: running")).to_be_visible()
        site.models.roll_back("colleague")
    eventually(lambda: page.reload() and page.get_by_text("Nothing was promoted").count())
    assert site.models.serving_id() == second
    expect(page.locator(f"#model-{second} .timeline li").last).to_contain_text(
        f"Serving after the rollback of model {first}."
    )


def test_the_coordinator_renders_a_card_and_refuses_a_stale_cancel(gateway, small_bundle, visit):
    home, port = gateway.coordinator, free_port()
    done, queued = finished_job(home, small_bundle), home.jobs.submit(Job())
    blocks = [MARKUP, Heading(MARKUP), ReportTable(["Fact", "Value"], [["a | b", MARKUP]])]
    folder = home.job_folder(done.id)
    folder.card.write_bytes(render_markdown("Model card", blocks))
    folder.report.write_text("")
    with serve_http(create_coordinator_console(home, port), "127.0.0.1", port, None, ""):
        stale = visit(home, port, "", scripts=False)
        verdict = densa_json("status", "--home", home.home)
        expect(stale.get_by_role("status")).to_have_text(verdict["verdict"]["summary"])
        home.jobs.cancel(queued, "colleague")
        home.jobs.resume(queued)
        _press(stale, "Cancel")
        expect(stale.get_by_text(f"The job {STALE}")).to_be_visible()
        assert home.jobs.get(queued).state == "queued"
        page = visit(home, port, "")
        with page.expect_event("dialog", lambda dialog: queued in dialog.message):
            _press(page, "Cancel")
        expect(page.get_by_text("Cancelled by user ada")).to_be_visible()
        page.get_by_role("link", name="Model card").click()
        expect(page.get_by_role("heading", level=2)).to_have_text(MARKUP)
        expect(page.locator("main tbody :is(th, td)")).to_have_text(["a | b", MARKUP])
        expect(page.get_by_text(MARKUP, exact=True)).to_have_count(3)
        inspect(page, "model-card-markup")
        script = Visitor(port, "ada")
        assert script.get(f"jobs/{done.id}/card").content == folder.card.read_bytes()
        policy = script.get(f"jobs/{done.id}/report").headers["content-security-policy"]
        assert "frame-ancestors 'none'" in policy
