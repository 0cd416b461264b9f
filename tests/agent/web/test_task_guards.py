"""Who may start an operator's task, and what becomes of an uploaded export."""

import os
import re
import socket
import stat

import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.backfill.progress import backfill_progress
from agent.backup.create import create_backup
from agent.backup.restore import restore_backup
from agent.daemon.http import serve_http
from agent.labels import uploads
from agent.labels.export_options import ExportOptions
from agent.web.app import create_app
from agent.web.console.tasks.index import ROUTERS
from birads.errors import NotFoundError
from enrollment.scopes import Role
from tests.support.backups import SECRET
from tests.support.browser import PASSWORD, Visitor
from tests.support.daemons import densa_in_process, eventually, free_port
from tests.support.images import enter
from tests.support.ris import densities
from tests.support.traces import holders

EXPORT = b"accession,density,remark\nHERE,b,PLANTED\n"
UPLOAD = "tasks/labels/upload"


@pytest.fixture
def port(site, decoders):
    for role in Role:
        site.users.add(role, role, PASSWORD)
    with serve_http(create_app(site, decoders), "127.0.0.1", port := free_port(), None, ""):
        yield port


def _field(visitor, page, name):
    return re.search(rf'name="{name}" value="(\w+)"', visitor.get(page).text)[1]


def _upload(visitor, content=EXPORT, token=None):
    token = token or _field(visitor, "tasks", "token")
    return visitor.post(UPLOAD, data={"token": token}, files={"file": ("PLANTED.csv", content)})


def _keep(site, content=EXPORT, name="PLANTED.csv", by="user operator"):
    with uploads.incoming_file(site.uploads_folder) as path:
        path.write_bytes(content)
        return uploads.keep_upload(site, path, name, by)


def _run(site, upload, dry_run, **options):
    options = ExportOptions(**options)
    uploads.import_upload(site, upload.id, options, dry_run=dry_run, progress=lambda *_: None)
    return uploads.find_upload(site.uploads_folder, upload.by)


def _status_before_the_body(visitor, port):
    """Announce a huge upload, and send none of it."""
    cookies = "; ".join(f"{name}={value}" for name, value in visitor.cookies.items())
    head = (
        f"POST /console/{UPLOAD} HTTP/1.1\r\nHost: 127.0.0.1\r\nCookie: {cookies}\r\n"
        f"Content-Type: multipart/form-data; boundary=b\r\nContent-Length: {1 << 32}\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", port), 90) as connection:
        connection.sendall(head.encode())
        return int(connection.recv(64).split()[1])


def test_every_task_needs_an_operator_and_the_token_and_an_upload_its_limit(site, port):
    anonymous, reader, operator = Visitor(port), Visitor(port, "reader"), Visitor(port, "operator")
    for route in (route for router in ROUTERS for route in router.routes):
        path = re.sub(r"{\w+}", "1", route.path).removeprefix("/console/")
        assert anonymous.request(*route.methods, path).url.path == "/console/sign-in", path
        if "POST" in route.methods:
            assert "Only an operator" in reader.submit(path).text, path
            assert "out of date" in operator.post(path, data={"token": "guessed"}).text, path
        else:
            assert 'action="/console/tasks' not in reader.get(path).text, path
    assert "out of date" in _upload(operator, token="guessed").text
    assert "out of date" in operator.post(UPLOAD, files={"file": ("a.csv", EXPORT)}).text
    statuses = [_status_before_the_body(each, port) for each in (anonymous, reader, operator)]
    assert statuses == [303, 403, 413]
    assert (list(site.uploads_folder.iterdir()), site.audit.count("operation_started")) == ([], 0)


def test_an_empty_large_or_broken_upload_leaves_nothing(site, port, monkeypatch):
    monkeypatch.setattr(uploads, "MAX_UPLOAD_MB", 1)
    operator = Visitor(port, "operator")
    assert "it is empty" in _upload(operator, b"").text
    assert "larger than 1 MB" in _upload(operator, b"x" * (2**20 + 1)).text
    fields = {"data": {"token": _field(operator, "tasks", "token")}, "files": {"file": EXPORT}}
    request = operator.build_request("POST", UPLOAD, **fields)
    body, headers = request.read(), {"Content-Type": request.headers["Content-Type"]}

    @settings(max_examples=20)
    @given(st.integers(0, len(body) - 5), st.binary(max_size=8))
    def cut_off(length, junk):
        answer = operator.post(UPLOAD, content=body[:length] + b"\0" + junk, headers=headers)
        assert "did not arrive whole" in answer.text

    cut_off()
    assert list(site.uploads_folder.iterdir()) == []


def test_an_upload_is_private_and_only_its_report_outlasts_the_import(site):
    enter(site, "HERE", "P")
    _keep(site, b"an earlier file")
    upload = _keep(site)
    assert [each.name for each in site.uploads_folder.iterdir()] == [upload.id]
    paths = [site.uploads_folder, *site.uploads_folder.rglob("*")]
    assert {stat.S_IMODE(each.stat().st_mode) & 0o077 for each in paths} == {0}
    assert uploads.find_upload(site.uploads_folder, "user another") is None
    assert len(holders(site.home, "PLANTED")) == 2, "the file, and its name"
    assert (_run(site, upload, True).report.labels, densities(site)) == (1, {})
    assert (_run(site, upload, False).is_imported, densities(site)) == (True, {"HERE": "b"})
    assert holders(site.home, "PLANTED") == []
    with pytest.raises(NotFoundError):
        _run(site, upload, False)


def test_time_and_an_erasure_remove_an_upload(site):
    old, _ = _keep(site, by="user early"), _keep(site)
    folder = site.uploads_folder / old.id
    os.utime(folder, (0, folder.stat().st_mtime - 60 * uploads.KEEP_MINUTES - 1))
    uploads.remove_expired_uploads(site.uploads_folder)
    assert (folder.exists(), len(holders(site.home, "PLANTED"))) == (False, 2)
    enter(site, "HERE", "P")
    densa_in_process("erase", "P", "--yes", "--home", site.home)
    assert holders(site.home, "PLANTED") == []


def test_a_backup_holds_no_upload_and_a_restore_sets_none_aside(site, tmp_path):
    _keep(site)
    backup = create_backup(site, tmp_path / "backup", SECRET, pictures=True, by="test").path
    site.db.close()
    for home in (tmp_path / "another", site.home):
        restore_backup(backup, SECRET, home, replace=True, ledgers=[], by="test")
        assert holders(home, "PLANTED") == []


def test_a_workbook_is_known_by_its_name(site, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book") as book:
        for name in ("May", "June"):
            sheet = book.add_worksheet(name)
            sheet.write_row(0, 0, ["Accession", "Density"])
            sheet.write_row(1, 0, [name, "c" if name == "June" else "a"])
    upload = _keep(site, (tmp_path / "book").read_bytes(), "../../Labels.XLSX")
    assert _run(site, upload, True, sheet="June").report.categories["c"] == 1


def test_only_the_dry_run_that_was_shown_is_imported(site, port):
    operator, upload = Visitor(port, "operator"), _keep(site)
    _run(site, upload, True)
    seen = _field(operator, "tasks/labels", "seen")
    _run(site, upload, True, density_columns=("remark",))
    path = f"tasks/labels/{upload.id}"
    assert "has changed since" in operator.submit(f"{path}/import", seen=seen).text
    _keep(site, b"accession,density\nHERE,d\n")
    assert "no longer here" in operator.submit(f"{path}/import", seen=seen).text
    assert operator.submit(f"{path}/discard").status_code == 200
    assert uploads.find_upload(site.uploads_folder, "user operator"), "the newer one stays"
    assert site.audit.count("operation_started") == 0


@pytest.mark.slow
def test_an_import_that_is_sent_twice_happens_once(site, port):
    operator = Visitor(port, "operator")
    _upload(operator)
    eventually(lambda: "Import 1 label" in operator.get("tasks/labels").text)
    upload = uploads.find_upload(site.uploads_folder, "user operator")
    path, seen = f"tasks/labels/{upload.id}/import", _field(operator, "tasks/labels", "seen")
    operator.submit(path, seen=seen)
    operator.submit(path, seen=seen)
    eventually(lambda: "is imported" in operator.get("tasks/labels").text)
    assert "is imported" in operator.submit(path, seen=seen).text
    assert site.audit.count("operation_started") == 2


def test_a_backfills_forms_are_harmless_when_sent_twice_or_late(site, port):
    site.settings_file.change({"backfill.pacs": f"NONE@127.0.0.1:{free_port()}"})
    operator = Visitor(port, "operator")
    start = {"action": "fetch", "seen": _field(operator, "tasks/backfill", "seen")}
    for first in ("", "31.01.2024", "1900-01-01", "2999-01-01"):
        assert operator.submit("tasks/backfill/start", first=first, **start).status_code == 422
    answers = [operator.submit("tasks/backfill/start", first="2024-01-31", **start) for _ in "12"]
    assert [each.status_code for each in answers] == [200, 409]
    late = operator.submit("tasks/backfill/control", action="cancel", seen=start["seen"])
    assert (late.status_code, backfill_progress(site).state) == (409, "searching")
    seen = _field(operator, "tasks/backfill", "seen")
    for action in ("pause", "pause", "resume", "resume", "cancel", "cancel", "pause"):
        assert operator.submit("tasks/backfill/control", action=action, seen=seen).is_success
    events = [f"backfill_{each}" for each in ("requested", "paused", "resumed", "cancelled")]
    assert [[e["details"]["by"] for e in site.audit.entries(each)] for each in events] == [
        ["user operator"]
    ] * 4
