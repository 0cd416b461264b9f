"""Debian's Chromium, and a client that fills in the console's forms without one."""

import os
import re
from contextlib import contextmanager
from pathlib import Path

import httpx
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from tests.support.daemons import system_peer

PASSWORD = "a password for tests"
_QUIET = ("--disable-background-networking", "--disable-component-update", "--disable-sync")
_ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
_WINDOWS = {420: 800, 1280: 720, 1920: 1080}
_LAYOUT_FAULTS = """() => {
    const faults = [], range = new Range();
    if (document.documentElement.scrollWidth > innerWidth) faults.push("too wide");
    if (document.querySelector("header")?.offsetHeight > 56) faults.push("high header");
    const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
        if (texts.currentNode.parentElement.closest("code, pre")) continue;
        for (const word of texts.currentNode.data.matchAll(/\\b[A-Za-z]{2,16}\\b/g)) {
            range.setStart(texts.currentNode, word.index);
            range.setEnd(texts.currentNode, word.index + word[0].length);
            const lines = new Set([...range.getClientRects()].map((each) => each.top));
            if (lines.size > 1) faults.push(`broken word: ${word[0]}`);
        }
    }
    return faults;
}"""

expect.set_options(timeout=90_000)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        path = system_peer("chromium", "chromium")
        browser = playwright.chromium.launch(executable_path=path, args=[*_QUIET, _ONLY_LOOPBACK])
        yield browser
        browser.close()


def open_page(browser, url, **options):
    """``faults`` collects script errors, server errors and content security policy violations."""
    permissions = ["clipboard-read", "clipboard-write"]
    page = browser.new_context(base_url=url, permissions=permissions, **options).new_page()
    page.faults = []
    page.set_default_timeout(90_000)
    page.on("pageerror", page.faults.append)
    page.on("response", lambda response: response.status >= 500 and page.faults.append(response))
    page.on("console", lambda said: "Content Security" in said.text and page.faults.append(said))
    page.on("request", lambda e: e.url.startswith((url, "data:")) or page.faults.append(e.url))
    return page


def sign_in(page, name):
    """By keyboard alone."""
    expect(page.get_by_label("Name")).to_be_focused()
    page.keyboard.type(name)
    page.keyboard.press("Tab")
    page.keyboard.type(PASSWORD)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def inspect(page, name):
    """At each width: nothing too wide, no broken word, and a header of one line.

    axe-core must find nothing serious. DENSA_SCREENSHOTS names a folder for pictures.
    """
    page.wait_for_load_state()
    original = page.viewport_size
    for width, height in _WINDOWS.items():
        page.set_viewport_size({"width": width, "height": height})
        if folder := os.environ.get("DENSA_SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{name}-{width}.png"), full_page=True)
        assert page.evaluate(_LAYOUT_FAULTS) == [], f"{name} at {width} pixels"
        if width != max(_WINDOWS):
            violations = Axe().run(page).response["violations"]
            serious = [each for each in violations if each["impact"] in ("serious", "critical")]
            assert [(each["id"], each["nodes"][0]["html"]) for each in serious] == []
    page.set_viewport_size(original)
    assert page.faults == []


def _require_no_internal_error(response):
    """A template that uses an undefined name answers with 500."""
    assert response.status_code != 500, response.url


class Visitor(httpx.Client):
    def __init__(self, port, name=None, **options):
        url = f"http://127.0.0.1:{port}/console/"
        super().__init__(
            base_url=url, follow_redirects=True, trust_env=False, timeout=90, **options
        )
        self.event_hooks["response"].append(_require_no_internal_error)
        if name:
            self.submit("sign-in", name=name, password=PASSWORD).raise_for_status()

    def submit(self, path, headers=None, **fields):
        token = re.search(r'name="token" value="(\w+)"', self.get("").text)[1]
        return self.post(path, data={"token": token} | fields, headers=headers)
