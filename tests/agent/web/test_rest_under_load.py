"""The REST API under load, across promotions, from browsers, and with generated requests."""

import os
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
import pytest

from agent.home.settings.web import HttpSettings
from runtime import processes
from tests.support.daemons import RunningSite, densa_in_process, densa_json, eventually
from tests.support.images import save, today
from tests.support.models import add, shifted

VIEWER = "https://viewer.example.org"


@pytest.fixture(scope="module")
def running(tmp_path_factory, bundle):
    settings = {"http__max_queue": 4, "http__cors_origins": ["HTTPS://Viewer.example.org:443/"]}
    with RunningSite(tmp_path_factory.mktemp("serving") / "home", **settings) as site:
        site.serve_model(bundle)
        yield site


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return [
        ("file", (each.name, each.read_bytes()))
        for each in save(today(), tmp_path_factory.mktemp("in"))
    ]


def _metric(running, name):
    lines = running.http.get("/metrics").text.splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith(f"densa_{name} "))


@pytest.mark.slow
def test_no_request_fails_across_a_promotion_and_a_rollback(running, bundle, files):
    old, new = running.site.models.serving_id(), add(running.site, shifted(bundle, 9))
    answers, stop = [], threading.Event()

    def post():
        response = running.http.post("/v1/predictions", files=files)
        assert response.status_code == 200
        result = response.json()
        is_a = {each["probabilities"]["a"] > 0.99 for each in result["images"]}
        answers.append((result["model"]["id"], *is_a))
        return result["model"]["id"]

    def keep_posting():
        while not stop.is_set():
            post()

    with ThreadPoolExecutor(2) as threads:
        clients = [threads.submit(keep_posting) for _ in range(2)]
        try:
            eventually(lambda: answers)
            densa_in_process("model", "promote", new, "--force", "a test", "--home", running.home)
            assert post() == new
            densa_in_process("model", "rollback", "--home", running.home)
            assert post() == old
        finally:
            stop.set()
    assert [client.result() for client in clients] == [None, None]
    assert set(answers) == {(old, False), (new, True)}
    steps = [(e["event"], e["details"].get("model")) for e in running.site.audit.entries()]
    assert steps.index(("model_loaded", new)) < steps.index(("model_promoted", new))
    assert _metric(running, "batch_studies_sum") >= len(answers)


def test_a_full_queue_answers_503_with_retry_after_and_readers_are_still_served(running, files):
    head = f"POST /v1/predictions HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {running.token}\r\n"
    slow = [socket.create_connection(("127.0.0.1", running.port)) for _ in range(4)]
    for each in slow:
        each.sendall(f"{head}Content-Type: application/dicom\r\nContent-Length: 9\r\n\r\n".encode())
    eventually(lambda: _metric(running, "predictions_queued") == 4)
    refused = running.http.post("/v1/predictions", files=files)
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "2")
    assert running.http.get("/v1/studies/1.2.3").status_code == 404
    for each in slow:
        each.close()
    eventually(lambda: _metric(running, "predictions_queued") == 0)
    assert running.http.post("/v1/predictions", files=files).status_code == 200
    assert _metric(running, "requests_refused_total") == 1


def test_an_upload_that_stalls_gives_up_its_place(site, decoders, monkeypatch):
    from agent.daemon.http import serve_http
    from agent.web import request_limits
    from agent.web.app import create_app
    from enrollment.scopes import TokenScope
    from tests.support.daemons import free_port

    monkeypatch.setattr(request_limits, "STALL_SECONDS", 0.2)
    app, port, token = (
        create_app(site, decoders),
        free_port(),
        site.tokens.create("t", [*TokenScope]),
    )
    with (
        serve_http(app, "127.0.0.1", port, None, ""),
        socket.create_connection(("127.0.0.1", port), 60) as client,
    ):
        head = f"POST /v1/predictions HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\n"
        client.sendall(
            f"{head}Content-Type: application/dicom\r\nContent-Length: 9\r\n\r\nx".encode()
        )
        assert client.recv(99).startswith(b"HTTP/1.1 408")
    assert app.state.uploads.taken == 0


@pytest.mark.parametrize(("ending", "status"), [(b"--cut--\r\n", 200), (b"", 422)])
def test_a_file_is_decoded_while_the_next_one_arrives(
    ending, status, site, decoders, files, monkeypatch
):
    from agent.daemon.http import serve_http
    from agent.web.app import create_app
    from enrollment.scopes import TokenScope
    from tests.support.daemons import free_port

    decoded, read = [], decoders.read
    monkeypatch.setattr(decoders, "read", lambda path: decoded.append(read(path)) or decoded[-1])

    def body():
        for count, (_, (_, content)) in enumerate(files):
            yield b"--cut\r\nContent-Type: application/dicom\r\n\r\n%b\r\n" % content
            eventually(lambda count=count: len(decoded) == count)
        yield ending

    headers = {
        "Authorization": f"Bearer {site.tokens.create('t', [*TokenScope])}",
        "Content-Type": "multipart/related; boundary=cut",
    }
    with serve_http(create_app(site, decoders), "127.0.0.1", port := free_port(), None, ""):
        url = f"http://127.0.0.1:{port}/v1/predictions"
        response = httpx.post(url, content=body(), headers=headers, timeout=60, trust_env=False)
    assert (response.status_code, len(decoded)) == (status, 4 if ending else 3)
    assert list(site.scratch.iterdir()) == []


def test_more_readers_than_threads_can_wait_for_a_study_that_has_not_arrived(running, tmp_path):
    images = today("LATE")
    routes = [f"/v1/studies/{images[0].StudyInstanceUID}?wait=60"] * 59
    with ThreadPoolExecutor(60) as threads:
        waiting = threads.map(
            running.http.get, ["/v1/studies?accession_number=LATE&wait=60", *routes]
        )
        eventually(lambda: len(psutil.Process(running.process.pid).net_connections()) > 60)
        assert running.http.get("/v1/models").status_code == 200
        running.send(save(images, tmp_path))
        by_number, *by_uid = (each.json() for each in waiting)
    assert {each["status"] for each in (*by_number["studies"], *by_uid)} == {"assessed"}


def test_waiting_ends_with_the_answer_that_there_is(running):
    start = time.monotonic()
    assert running.http.get("/v1/studies/1.2.3?wait=0.5").status_code == 404
    assert time.monotonic() - start >= 0.5
    assert running.http.get("/v1/studies?accession_number=X&wait=0.1").json() == {"studies": []}
    for wait in ("61", "-1", "nan"):
        assert running.http.get(f"/v1/studies/1.2.3?wait={wait}").status_code == 422


@pytest.mark.slow
def test_a_daemon_that_stops_answers_those_who_wait(tmp_path):
    with RunningSite(tmp_path / "home", http__tls_key="") as site, ThreadPoolExecutor() as threads:
        waiting = threads.submit(site.http.get, "/v1/studies?accession_number=X&wait=60")
        eventually(lambda: site.http.get("/v1/studies?accession_number=X&wait=0.5").is_success)
        site.stop()
        assert waiting.result().json() == {"studies": []}
    assert "ERROR" not in site.log.read_text()


def test_only_the_listed_origins_may_call_from_a_browser(running):
    asks = {
        "Access-Control-Request-Method": "PUT",
        "Access-Control-Request-Headers": "authorization",
    }
    for origin, allowed in ((VIEWER, VIEWER), ("https://elsewhere.example.org", None)):
        for response in (
            running.http.options("/v1/studies/1/label", headers={"Origin": origin, **asks}),
            running.http.get("/v1/models", headers={"Origin": origin, "Authorization": ""}),
        ):
            assert response.headers.get("access-control-allow-origin") == allowed
    for wrong in ("*", "viewer.example.org", f"{VIEWER}/page"):
        with pytest.raises(ValueError, match="give each origin"):
            HttpSettings(cors_origins=(wrong,))


def test_status_and_metrics_name_the_backend(running):
    backend = eventually(lambda: densa_json("status", "--home", running.home)["backend"])
    assert f'backend="{backend}"' in running.http.get("/metrics").text


def test_a_low_priority_child_shares_its_parents_session():
    child = processes.spawn("timeit", "-n", 1, "import time; time.sleep(60)", low_priority=True)
    found = os.getsid(child.pid), os.getpriority(os.PRIO_PROCESS, child.pid)
    processes.stop([child])
    assert found == (os.getsid(0), 19)


@pytest.mark.slow
def test_generated_requests_find_no_fault_in_the_openapi_document(running, tmp_path):
    # Random bytes are no DICOM, and a label may be in upper case, though the schema cannot say so.
    command = [Path(sys.executable).with_name("schemathesis"), "run", "--seed", "1"]
    command += [f"{running.http.base_url}/openapi.json", "--max-examples", "25", "--checks", "all"]
    command += ["--header", f"Authorization: Bearer {running.token}"]
    (tmp_path / "schemathesis.toml").write_text(_SCHEMATHESIS)
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr
    assert "unexpected" not in running.log.read_text()


_SCHEMATHESIS = """
[parameters]
wait = 0

[[operations]]
include-path = "/v1/studies"  # a placeholder ID and an impossible date are refused
checks.positive_data_acceptance.expected-statuses = ["200", "401", "422"]

[[operations]]
include-path = "/v1/history"  # a placeholder ID is refused
checks.positive_data_acceptance.expected-statuses = ["200", "401", "422"]

[[operations]]
include-path = "/v1/changes"  # only a cursor that the site has handed out is valid
checks.positive_data_acceptance.expected-statuses = ["200", "401", "410", "422"]

[[operations]]
include-path = "/v1/predictions"
checks.positive_data_acceptance.expected-statuses = ["200", "401", "422"]

[[operations]]
include-path-regex = "^/dicomweb/"  # schemathesis can write neither of their media types
enabled = false
"""
