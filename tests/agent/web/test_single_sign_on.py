"""The manual's nginx configuration, with TLS on both sides and a stand-in sign-on service."""

import re
import secrets
import ssl
import subprocess
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import httpx
import pytest
from fastapi import Cookie, FastAPI, Form, Header, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from markupsafe import escape
from playwright.sync_api import expect

from agent.daemon.http import serve_http
from agent.web.app import create_app
from tests.support.browser import chromium, open_page
from tests.support.certificates import self_signed
from tests.support.daemons import eventually, free_port, is_open, system_peer
from tests.support.images import today
from tests.support.ris import densities

pytestmark = pytest.mark.slow

MANUAL = Path(__file__).parents[3] / "docs" / "console.md"
GROUPS = {"ada": "staff,radiologists", "olga": "pacs-admins", "carl": ""}
PROXY_ADDRESS = "127.0.0.2"


def _sign_on_service(sessions):
    app = FastAPI()

    @app.get("/oauth2/auth")
    def check(sso: Annotated[str, Cookie()] = ""):
        if (user := sessions.get(sso)) is None:
            return Response(status_code=401)
        return Response(
            None, 202, {"X-Auth-Request-User": user, "X-Auth-Request-Groups": GROUPS[user]}
        )

    @app.get("/oauth2/sign_in")
    def form(x_auth_request_redirect: Annotated[str, Header()]):
        buttons = "".join(f'<button name="user" value="{each}">{each}</button>' for each in GROUPS)
        then = f'<input type="hidden" name="then" value="{escape(x_auth_request_redirect)}">'
        return HTMLResponse(f'<form method="post" action="/oauth2/start">{then}{buttons}</form>')

    @app.post("/oauth2/start")
    def start(user: Annotated[str, Form()], then: Annotated[str, Form()]):
        sessions[secret := secrets.token_hex()] = user
        response = RedirectResponse(then, 303)
        response.set_cookie("sso", secret)
        return response

    return app


@contextmanager
def _nginx(folder, port, replacements):
    server = re.search(r"```nginx\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    for example, actual in replacements.items():
        assert example in server
        server = server.replace(example, str(actual))
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temporary = "".join(f"{kind}_temp_path {folder};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        f"""daemon off; master_process off; pid {folder}/nginx.pid; events {{}}
        http {{ access_log {folder}/access.log; {temporary}
                proxy_bind {PROXY_ADDRESS}; proxy_ssl_name densa; {server} }}"""
    )
    log = folder / "error.log"
    command = [system_peer("nginx", "nginx"), "-e", log, "-c", folder / "nginx.conf"]
    with subprocess.Popen(command) as process:
        try:
            eventually(lambda: is_open(port) or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            yield
        finally:
            process.terminate()


def test_a_reader_and_an_operator_sign_on_through_nginx(local_site, decoders, tmp_path):
    site, sessions = local_site.site, {}
    site.settings_file.change(
        {
            "console.trusted_proxies": [PROXY_ADDRESS],
            "console.operator_groups": ["pacs-admins"],
            "console.reader_groups": ["radiologists"],
        }
    )
    local_site.take(today("SSO1", PatientName="Planted^Pia"))
    (folder := tmp_path / "nginx").mkdir()
    own, _ = tls = self_signed(folder, "densa")
    proxys, _ = self_signed(folder, "proxy")
    densa, service, proxy = (free_port() for _ in range(3))
    replacements = {
        "listen 443": f"listen 127.0.0.1:{proxy}",
        "densa-host.example.org:8104": f"127.0.0.1:{densa}",
        "127.0.0.1:4180": f"127.0.0.1:{service}",
        "/etc/nginx/tls/hospital-ca.pem": own,
        "/etc/nginx/tls": folder,
    }
    url = f"https://127.0.0.1:{proxy}"
    with (
        serve_http(create_app(site, decoders), "127.0.0.1", densa, tls, ""),
        serve_http(_sign_on_service(sessions), "127.0.0.1", service, None, ""),
        _nginx(folder, proxy, replacements),
        chromium() as browser,
    ):
        page = open_page(browser, url, ignore_https_errors=True)
        page.goto("/console/study?accession=SSO1")
        page.get_by_role("button", name="ada").click()
        expect(page.get_by_text("ada · reader")).to_be_visible()
        page.wait_for_function("[...document.images].every(each => each.naturalWidth > 99)")
        page.locator("button[value=a]").click()
        expect(page.get_by_role("status")).to_contain_text("Saved")
        assert site.audit.entries("label_set")[0]["details"]["by"] == "user ada"
        assert all(each["secure"] for each in page.context.cookies() if "densa" in each["name"])

        sessions.clear()
        expect(page.get_by_text("Your session has ended")).to_be_visible()
        page.locator("button[value=b]").click()
        page.get_by_role("button", name="olga").click()
        expect(page.get_by_role("alert")).to_contain_text("not saved")
        expect(page.get_by_text("olga · operator")).to_be_visible()
        assert densities(site) == {"SSO1": "a"}
        page.get_by_role("link", name="Worklist").click()
        page.get_by_role("searchbox").fill("planted")
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name="Search results")).to_be_visible()
        assert page.faults == []

        trusted = ssl.create_default_context(cadata=own.read_text() + proxys.read_text())
        claims = {"X-Remote-User": "olga", "X-Remote-Groups": "pacs-admins"}
        sessions["carls"] = "carl"
        with httpx.Client(verify=trusted, headers=claims, trust_env=False, timeout=90) as client:
            assert "/oauth2/start" in client.get(f"{url}/console/worklist").text
            carls = client.get(f"{url}/console/worklist", headers={"Cookie": "sso=carls"})
            assert "no group that gives her a role" in carls.text
            direct = client.get(f"https://127.0.0.1:{densa}/console/worklist")
            assert direct.headers["location"].startswith("/console/sign-in")
    assert "planted" not in (folder / "access.log").read_text().lower()
