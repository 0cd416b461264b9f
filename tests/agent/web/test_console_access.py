"""Who may see and do what in the console, and what the worklist lets through."""

import re
import threading
from datetime import timedelta

import httpx
import pytest
from markupsafe import Markup

from agent.daemon.http import serve_http
from agent.models.promotion import promote_model
from agent.results.worklist import load_worklist_page
from agent.web.app import create_app
from agent.web.console.stash import Stash
from birads.errors import RefusedError
from birads.result import Result
from enrollment.scopes import Role, TokenScope
from inference.bundle import Bundle
from store.queue import Priority
from store.site.spool import INGEST, Arrival
from tests.support.browser import PASSWORD, Visitor
from tests.support.daemons import densa_in_process, eventually, free_port
from tests.support.images import enter, today
from tests.support.local_federation import tiny
from tests.support.models import add
from tests.support.ris import densities, label


@pytest.fixture
def port(site, decoders):
    for role in Role:
        site.users.add(role, role, PASSWORD)
    with serve_http(create_app(site, decoders), "127.0.0.1", port := free_port(), None, ""):
        yield port


def _assessed(site, accession, patient="P", **fields):
    uid = enter(site, accession, patient)
    fields = {"status": "assessed", "density": "b", "borderline": False} | fields
    site.studies.add_result(uid, Result(study_instance_uid=uid, **fields))
    return site.studies.get(uid)


def test_every_page_needs_a_session_and_every_form_its_token(site, port):
    from agent.web.console import (
        federation_pages,
        model_pages,
        operator_pages,
        reader_pages,
        study_page,
    )

    anonymous, operator = Visitor(port), Visitor(port, "operator")
    routes = [*reader_pages.router.routes, *study_page.router.routes, *operator_pages.router.routes]
    routes += [*model_pages.router.routes, *federation_pages.router.routes]
    assert len(routes) > 12
    for route in routes:
        path = re.sub(r"{\w+}", "1", route.path).removeprefix("/console/")
        assert anonymous.request(*route.methods, path).url.path == "/console/sign-in", path
        if "POST" in route.methods:
            assert "out of date" in operator.post(path, data={"token": "guessed"}).text, path
            assert "out of date" in operator.submit(path, {"Sec-Fetch-Site": "same-site"}).text
    policy = operator.get("overview").headers["content-security-policy"]
    assert ("default-src 'none'" in policy, "unsafe" in policy) == (True, False)


def test_a_reader_cannot_operate_and_a_change_of_account_holds_at_once(site, port):
    reader = Visitor(port, "READER")
    for path in (
        "checks",
        "operations/a/stop",
        "operations/a/dismiss",
        "policy",
        "jobs/abcd",
        "models/a/promote",
        "models/a/rollback",
        "models/a/validate",
    ):
        assert "Only an operator" in reader.submit(path, decision="approved").text
    site.users.set_role("reader", Role.OPERATOR)
    assert "has changed since" in reader.submit("policy", seen="another policy").text
    password = densa_in_process("user", "password", "reader", "--home", site.home).stdout.strip()
    assert reader.get("worklist").url.path == "/console/sign-in"
    assert reader.submit("sign-in", name="reader", password=password).status_code == 200
    stolen = Visitor(port, cookies=dict(reader.cookies))
    reader.submit("sign-out")
    assert stolen.get("worklist").url.path == "/console/sign-in"


@pytest.mark.parametrize(
    "then", ["//127.0.0.1:1/", "http://127.0.0.1:1/console/", "/console/\r\nX: y"]
)
def test_sign_in_leads_nowhere_else(port, then):
    answer = Visitor(port).submit("sign-in", name="reader", password=PASSWORD, then=then)
    assert str(answer.url) == f"http://127.0.0.1:{port}/console/worklist"


def test_a_sign_in_that_is_not_from_the_consoles_form_signs_nobody_in(port):
    visitor, account = Visitor(port), {"name": "reader", "password": PASSWORD}
    forged = visitor.submit("sign-in", {"Sec-Fetch-Site": "cross-site"}, **account)
    assert (forged.status_code, visitor.post("sign-in", data=account).status_code) == (403, 403)
    assert visitor.get("worklist").url.path == "/console/sign-in"


def test_guessing_passwords_and_tokens_is_limited(site, port):
    guesser = Visitor(port)
    statuses = [
        guesser.submit("sign-in", name=f"typo{n}", password="x").status_code for n in range(11)
    ]
    assert statuses == [403] * 10 + [429]
    assert "typo" not in str(site.audit.entries("sign_in_refused"))
    token = site.tokens.create("viewer", [TokenScope.READ])
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as http:
        tried = [token, *map(str, range(31)), token]
        statuses = [http.get("/v1/models", headers={"Authorization": f"Bearer {e}"}) for e in tried]
    assert [each.status_code for each in statuses] == [200, *[401] * 30, 429, 200]


def test_only_a_trusted_proxy_signs_users_in(site, port):
    def seen(*names):
        answer = Visitor(port, headers=[("X-Remote-User", name) for name in names]).get("worklist")
        return answer.status_code == 200 and answer.url.path == "/console/worklist"

    site.settings_file.change({"console.trusted_proxies": ["127.0.0.2"]})
    assert not seen("operator")
    site.settings_file.change({"console.trusted_proxies": ["127.0.0.0/30"]})
    assert (seen("operator"), seen("guest"), seen("operator", "reader")) == (True, False, False)
    site.settings_file.change({"console.proxy_role": "reader"})
    assert seen("guest")


def test_a_proxys_groups_give_a_role_unless_she_has_an_account(site, port):
    def role(name, *groups):
        headers = [("X-Remote-User", name), *(("X-Remote-Groups", each) for each in groups)]
        found = re.search(r"</bdi> · (\w+)", Visitor(port, headers=headers).get("worklist").text)
        return found and found[1]

    groups = {"console.operator_groups": ["pacs"], "console.reader_groups": ["cn=rad,o=north"]}
    site.settings_file.change(groups | {"console.groups_separator": ";"})
    assert role("guest", "pacs") is None, "the proxy is not trusted"
    site.settings_file.change({"console.trusted_proxies": ["127.0.0.1"]})
    assert [role("guest", "x; cn=rad,o=north"), role("guest", "cn=rad,o=north;pacs")] == [*Role]
    assert [role("guest"), role("guest", "pacs2"), role("guest", "pacs", "pacs")] == [None] * 3
    assert role("reader", "pacs") == "reader"


def test_a_click_is_stored_only_from_its_own_page_browser_and_user(site, port):
    study, reader = _assessed(site, "CLICK"), Visitor(port, "reader")
    path = f"studies/{study.reference}/label"

    def form(visitor, **fields):
        page = visitor.get(f"studies/{study.reference}").text
        return dict(re.findall(r'name="(token|seen)" value="(\w+)"', page)) | fields

    def held(headers=None):
        click = form(reader, density="d")
        reader.submit("sign-out")
        return reader.post(path, data=click, headers=headers).url.params["then"]

    def signs_in(visitor, then):
        return visitor.submit("sign-in", name="reader", password=PASSWORD, then=then).text

    assert "not saved" in reader.post(path, data=form(reader, density="d", seen="")).text
    assert "not saved" in signs_in(reader, held({"Sec-Fetch-Site": "cross-site"}))
    then = held()
    assert "not saved" in signs_in(Visitor(port), then)
    assert densities(site) == {}
    assert "Saved" in signs_in(reader, then)
    assert "saved" not in reader.get(then.removeprefix("/console/")).text.lower()
    assert site.audit.count("label_set") == 1

    operator = Visitor(port, "operator")
    before_hers = form(reader, density="c")
    double_click = form(operator, density="a")
    assert all("Saved" in operator.post(path, data=double_click).text for _ in range(2))
    assert "not saved" in reader.post(path, data=before_hers).text
    assert "Only an operator" in reader.post(path, data=form(reader, withdraw="user operator")).text
    assert densities(site) == {"CLICK": "a"}


def test_each_page_has_its_own_title_without_patient_data(site, port):
    studies = [_assessed(site, f"PLANTED{number}") for number in range(2)]
    operator = Visitor(port, "operator")
    menu = re.findall(r'<a href="/console/(\w+)"', operator.get("worklist").text.split("</nav>")[0])
    paths = [*menu, "worklist?only=borderline", "study?accession=PLANTED9", "nothing"]
    pages = [operator.get(path) for path in (*paths, *(f"studies/{e.reference}" for e in studies))]
    pages.append(operator.submit("worklist", text="PLANTED"))
    titles = {re.search("<title>(.*)</title>", each.text)[1] for each in pages}
    assert (len(menu) > 3, len(titles), "PLANTED" in str(titles)) == (True, len(pages), False)
    assert {each.headers["cache-control"] for each in pages} == {"no-store"}


def test_a_picture_is_not_served_for_the_one_that_it_replaced(site, port):
    study, reader = _assessed(site, "SWAP"), Visitor(port, "reader")
    source = re.search(r'src="/console/(studies/[^"]+)"', reader.get("study?accession=SWAP").text)[
        1
    ]
    assert reader.get(source).status_code == 200
    site.db.execute("UPDATE images SET version = 2 WHERE study_uid = ?", [study.uid])
    assert reader.get(source).status_code == 404


def test_a_stash_forgets_the_oldest_and_the_expired(monkeypatch):
    monkeypatch.setattr("agent.web.console.stash.MAX_ENTRIES", 2)
    stash, expired = Stash(timedelta(hours=1)), Stash(timedelta(0))
    keys = [stash.put("ada", text) for text in "abc"]
    assert [stash.get("ada", key) for key in keys] == [None, "b", "c"]
    assert (stash.get("bob", keys[2]), expired.get("ada", expired.put("ada", "a"))) == (None, None)


def test_a_refused_promotion_shows_the_cause_and_remedy_from_its_process(site, port, bundle):
    model_id = site.models.add(Bundle.read(bundle), None, unsigned=True)
    with pytest.raises(RefusedError) as refusal:
        promote_model(site, model_id)
    operator = Visitor(port, "operator")
    operator.submit(f"models/{model_id}/promote")
    eventually(lambda: ": failed." in operator.get("models").text)
    assert str(refusal.value).replace("`", "") in Markup(operator.get("models").text).striptags()
    assert site.models.serving_id() is None


def test_a_script_decides_without_loading_the_page(site, port, small_bundle):
    operator, job = Visitor(port, "operator"), tiny()
    site.approvals.record_request(job.hash, job.model_dump_json())
    assert operator.submit(f"jobs/{job.hash}", decision="declined").is_success
    assert site.approvals.find(job.hash).decision == "declined"
    site.models.promote(model_id := add(site, small_bundle), site.settings.validation, "test")
    assert operator.submit(f"models/{model_id}/rollback").is_success
    assert site.models.serving_id() is None
    assert "has changed since" in operator.submit(f"models/{model_id}/rollback").text


def test_a_wrong_link_does_not_send_a_reader_to_the_api_schema(port):
    reader = Visitor(port, "reader")
    for path, status in (("nothing", 404), ("worklist?only=nothing", 422)):
        response = reader.get(path)
        assert response.status_code == status
        assert "Check the link." in response.text
        assert "openapi" not in response.text


def test_a_number_that_two_patients_share_opens_neither(site, port):
    studies = [_assessed(site, "SAME", patient) for patient in ("one", "two")]
    text = Visitor(port, "reader").get("study?accession=SAME").text
    assert ("Several studies" in text, "Your reading" in text) == (True, False)
    assert all(each.reference in text for each in studies)


def test_the_worklist_filters_pages_and_gives_away_nothing_that_is_withheld(site, monkeypatch):
    def listed(only, text=""):
        after, found = "", []
        while after is not None:
            page = load_worklist_page(site, only, text, after, "test")
            after, found = page.older, found + [row.accession for row in page.rows]
        return found

    monkeypatch.setattr("agent.results.worklist.WORKLIST_PAGE_SIZE", 2)
    monkeypatch.setattr("agent.results.worklist.MAX_STUDIES_SCANNED", 3)
    for number in range(8):
        _assessed(site, f"00{number}", f"P{number % 2}", borderline=number in (0, 1, 7))
    _assessed(site, "none", status="not_assessed", density=None, reason="no_usable_image")
    label(site, {"000": "c", "001": "b", "002": "d"})
    label(site, {"002": "b"})
    site.settings_file.change({"labels.withhold_share": 1})
    assert (listed("borderline"), listed("disagreement")) == ([], [])
    assert {row.result.density for row in load_worklist_page(site, "all", "", "", "test").rows} == {
        None
    }
    site.settings_file.change({"labels.withhold_share": 0, "console.worklist_densities": False})
    assert listed("all") == ["none", *(f"00{number}" for number in range(7, -1, -1))]
    assert site.db.value("SELECT count(shown_at) FROM studies") == 0
    assert (listed("borderline"), listed("disagreement")) == (["007", "001", "000"], ["000"])
    assert (listed("not_assessed"), listed("all", "NO"), listed("all", "3")) == (
        ["none"],
        ["none"],
        ["003"],
    )
    assert (listed("borderline", "P0"), listed("all", "%")) == (["000"], [])


def test_a_search_says_when_it_shows_only_some(site):
    for number in range(201):
        enter(site, f"MG{number:03}", "her")
    cut = [load_worklist_page(site, "all", text, "", "test").is_cut for text in ("MG", "MG1", "")]
    assert cut == [True, False, False]


def test_a_read_waits_for_no_writer_and_is_audited_all_the_same(local_site):
    from agent.results.visibility import disclose_result

    site, result, done = local_site.site, local_site.take(today()), threading.Event()
    disclose_result(site, result, "first")
    with site.db.transaction():
        threading.Thread(
            target=lambda: disclose_result(site, result, "second") and done.set()
        ).start()
        eventually(done.is_set, 20)
    site.buffered_audit.flush()
    assert [e["details"]["by"] for e in site.audit.entries("result_read")] == ["first", "second"]


def test_a_study_page_does_not_deny_priors_that_still_wait(site, port):
    reader, path = Visitor(port, "reader"), f"studies/{_assessed(site, 'TODAY').reference}"

    def says():
        text = reader.get(path).text
        return "No earlier study" in text, "still being processed" in text

    for uid, priority, expected in (
        ("1.2.3", Priority.LIVE, (True, False)),
        ("1.2.4", Priority.BACKGROUND, (False, True)),
    ):
        (file := site.scratch / "object").write_bytes(b"unread")
        site.spool.accept(file, Arrival(uid), priority)
        assert says() == expected
    site.queue.finish(site.queue.next(INGEST, [Priority.BACKGROUND]))
    assert says() == (True, False)
