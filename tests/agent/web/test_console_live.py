"""The console's script, on a page that the test changes: live parts, stale and slow forms."""

import threading
from types import SimpleNamespace

import pytest
from fastapi import Request
from jinja2 import ChoiceLoader, DictLoader
from playwright.sync_api import expect

from agent.daemon.http import serve_http
from agent.web.app import create_app
from agent.web.console.authentication import CsrfCheckedSession, FormText, SignedInSession
from agent.web.console.rendering import (
    TEMPLATES,
    redirect,
    render_page,
    require_unchanged,
    version_of,
)
from birads.errors import DensaError
from enrollment.scopes import Role
from tests.support.browser import PASSWORD, chromium, open_page, sign_in
from tests.support.daemons import free_port

pytestmark = pytest.mark.slow

PAGE = """{% extends "base.html" %}{% import "parts.html" as parts with context %}
{% block title %}{{ names|length }} things{% endblock %}
{% block main %}
<p>Loaded with {{ names|length }}</p>
<div id="things" data-live="0.1">
{% for name in names %}
<form method="post" action="/console/things/{{ name }}" data-busy="Working">
  {{ parts.csrf_field() }}{{ parts.seen_field(seen) }}
  <input name="reason" aria-label="Reason for {{ name }}"><button>Do {{ name }}</button>
</form>
{% endfor %}
<details><summary>More</summary>Details</details>
</div>
{% endblock %}"""


@pytest.fixture
def things(site, decoders, monkeypatch):
    loader = ChoiceLoader([DictLoader({"things.html": PAGE}), TEMPLATES.loader])
    monkeypatch.setattr(TEMPLATES, "loader", loader)
    app = create_app(site, decoders)
    state = SimpleNamespace(names=["one"], done=[], is_down=False, may_end=threading.Event())

    @app.get("/console/things")
    def show(request: Request, _: SignedInSession):
        if state.is_down:
            raise DensaError("Down.", "Wait.")
        return render_page(request, "things", names=state.names, seen=version_of(state.names))

    @app.post("/console/things/{name}")
    def act(_: CsrfCheckedSession, name: str, seen: FormText):
        require_unchanged(seen, version_of(state.names), "The list")
        state.done.append(name)
        state.may_end.wait(90)
        return redirect("/console/things")

    site.users.add("ada", Role.OPERATOR, PASSWORD)
    with serve_http(app, "127.0.0.1", port := free_port(), None, ""), chromium() as browser:
        state.page = open_page(browser, f"http://127.0.0.1:{port}")
        state.page.goto("/console/things")
        sign_in(state.page, "ada")
        yield state
        state.may_end.set()


def test_a_live_part_keeps_focus_and_text_and_says_when_it_is_out_of_date(things, site):
    page = things.page
    page.get_by_text("More").click()
    page.get_by_label("Reason for one").fill("half a sen")
    for things.names in (["two", "one"], ["one", "three", "two"]):
        expect(page).to_have_title(f"{len(things.names)} things · Densa {site.settings.site}")
    page.keyboard.type("tence")
    typed = [each.input_value() for each in page.get_by_role("textbox").all()]
    assert typed == ["half a sentence", "", ""]
    expect(page.get_by_text("Loaded with 1")).to_be_visible()
    expect(page.locator("details")).to_have_attribute("open", "")
    assert page.faults == []

    things.is_down = True
    expect(page.get_by_text("Densa does not answer")).to_be_visible()
    things.is_down = False
    expect(page.get_by_text("Densa does not answer")).to_be_hidden()
    site.users.set_password("ada", PASSWORD)
    expect(page.get_by_text("Your session has ended")).to_be_visible()


def test_a_stale_form_is_refused_and_a_slow_one_is_sent_once(things):
    page = things.page
    page.route("**/things", lambda route: route.abort())
    expect(page.get_by_text("Densa does not answer")).to_be_visible()
    things.names = ["one", "two"]
    page.get_by_role("button", name="Do one").click()
    expect(page.get_by_text("The list has changed since this page was loaded")).to_be_visible()
    page.unroute("**/things")
    page.get_by_role("link", name="Back to the page").click()
    page.wait_for_load_state()
    sign = page.evaluate("""() => {
        const [, form] = document.querySelectorAll("main form");
        form.requestSubmit();
        const sent = form.dispatchEvent(new Event("submit", {bubbles: true, cancelable: true}));
        return [form.querySelector("[role=status]").textContent, sent];
    }""")
    things.may_end.set()
    expect(page.get_by_text("Working")).to_have_count(0)
    assert (sign, things.done) == (["Working", False], ["two"])
