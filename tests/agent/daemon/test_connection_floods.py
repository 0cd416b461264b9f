"""Connections that never speak are closed, and keep no real client out."""

import os
import resource
import socket
import ssl
import time
from contextlib import ExitStack, suppress

import httpx
import pytest
from starlette.responses import PlainTextResponse

from agent.daemon import http_connections
from agent.daemon.http import serve_http
from agent.daemon.lifecycle import raise_file_limit
from agent.daemon.listeners import create_intake
from agent.home.coordinator import CoordinatorHome
from dicom_bridge.network import storage_scp
from dicom_bridge.network.tls import TlsCredentials
from enrollment import connection_limits
from ris_bridge.hl7 import listener
from tests.support import wire
from tests.support.daemons import (
    RunningCoordinator,
    RunningSite,
    densa,
    densa_json,
    eventually,
    free_port,
)
from tests.support.ris import C, oru

GET = b"GET /healthz HTTP/1.1\r\nHost: densa\r\n\r\n"
HALF_A_HANDSHAKE = b"\x16\x03\x01\x02\x00\x01"


@pytest.fixture
def connect():
    raise_file_limit()
    with ExitStack() as stack:

        def connect(port, greeting=b"", source="127.0.0.1"):
            opened = socket.create_connection(("127.0.0.1", port), 30, (source, 0))
            stack.enter_context(opened).sendall(greeting)
            return opened

        yield connect


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    coordinator = CoordinatorHome.create(
        tmp_path_factory.mktemp("authority") / "home", "127.0.0.1:1"
    )
    return coordinator.authority.issue_server_certificate("127.0.0.1")


async def _app(scope, receive, send):
    while (await receive()).get("more_body"):
        pass
    await PlainTextResponse("read")(scope, receive, send)


def _dribble(connection):
    """Send a byte at a time, until the other end closes the connection."""
    connection.settimeout(0.1)
    deadline = time.monotonic() + 20
    with suppress(ConnectionError):
        while not wire.is_closed(connection):
            assert time.monotonic() < deadline
            connection.sendall(b"x")


@pytest.mark.parametrize("has_tls", [False, True])
def test_http_closes_what_is_silent_or_dribbles(connect, certificate, monkeypatch, caplog, has_tls):
    monkeypatch.setattr(http_connections, "FIRST_REQUEST_SECONDS", 1)
    with serve_http(_app, "127.0.0.1", port := free_port(), certificate if has_tls else None, ""):
        silent = connect(port)
        if has_tls:  # as a browser's spare connection does
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            silent = context.wrap_socket(silent)
        _dribble(connect(port, HALF_A_HANDSHAKE if has_tls else b"GET / HTTP/1.1\r\nX: "))
        with silent:
            assert wire.is_closed(silent)
    assert caplog.text.count("Refused HTTP from 127.0.0.1. It made no whole request") == 1


def test_http_closes_a_body_that_dribbles_and_keeps_an_idle_client(connect, monkeypatch, caplog):
    monkeypatch.setattr(http_connections, "FIRST_REQUEST_SECONDS", 1)
    monkeypatch.setattr(http_connections, "_BODY_SECONDS", 1.5)
    with serve_http(_app, "127.0.0.1", port := free_port(), None, ""):
        idle = connect(port, GET)
        _dribble(connect(port, b"POST / HTTP/1.1\r\nHost: densa\r\nContent-Length: 999\r\n\r\n"))
        assert b"200 OK" in idle.recv(4096)
        idle.sendall(GET)
        assert b"200 OK" in idle.recv(4096)
    assert "body came too slowly" in caplog.text


@pytest.mark.parametrize("has_tls", [False, True])
def test_dicom_closes_what_is_silent_or_dribbles(site, connect, certificate, monkeypatch, has_tls):
    monkeypatch.setattr(storage_scp, "HANDSHAKE_SECONDS", 1)
    tls = TlsCredentials(*certificate, None).server() if has_tls else None
    config = storage_scp.StorageScpConfig(
        "DENSA", "127.0.0.1", free_port(), (), 4, [wire.EXPLICIT.decode()], tls
    )
    with create_intake(site) as intake, storage_scp.run_storage_scp(config, intake):
        silent = connect(config.port)
        _dribble(connect(config.port, HALF_A_HANDSHAKE if has_tls else b"\x01\x00\x00\x00\x10\x00"))
        assert wire.is_closed(silent)
    assert [each.count for each in intake.refusals.newest_first()] == [2]


@pytest.mark.parametrize(
    "greeting", [b"", GET, b"POST / HTTP/1.1\r\nHost: densa\r\nContent-Length: 9\r\n\r\n"]
)
def test_a_flood_displaces_only_its_own_connections(connect, monkeypatch, greeting):
    monkeypatch.setattr(http_connections, "MAX_CONNECTIONS", 32)
    with serve_http(_app, "127.0.0.1", port := free_port(), None, ""):
        other = connect(port, greeting[:-1], "127.0.0.2")
        flood = [connect(port, greeting) for _ in range(80)]
        assert eventually(lambda: b"200 OK" in connect(port, GET).recv(4096), 20)
        assert wire.is_closed(flood[0])
        other.setblocking(False)
        assert not wire.is_closed(other)


def test_an_idle_hl7_feed_outlasts_a_flood_and_the_port_says_that_it_is_full(connect, monkeypatch):
    monkeypatch.setattr(connection_limits, "FULL_SECONDS", 2)
    port, block = (
        listener.MllpListenerConfig("127.0.0.1", free_port(), (), None),
        b"\x0bmessage\x1c\r",
    )
    with listener.run_mllp_listener(port, bytes) as open_now:
        feed = connect(port.port, block)
        assert feed.recv(99) == block
        for _ in range(listener.MAX_PENDING + 40):
            connect(port.port)
        eventually(lambda: open_now.is_full, 20)
        feed.sendall(block)
        assert feed.recv(99) == connect(port.port, block).recv(99) == block
        eventually(lambda: not open_now.is_full, 20)
        assert len(open_now) <= listener.MAX_PENDING + 2


def test_dicom_works_on_descriptors_above_1023(site, connect):
    config = storage_scp.StorageScpConfig(
        "DENSA", "127.0.0.1", free_port(), (), 4, [wire.EXPLICIT.decode()]
    )
    with (
        ExitStack() as stack,
        create_intake(site) as intake,
        storage_scp.run_storage_scp(config, intake),
    ):
        for _ in range(1024):
            stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        with wire.associate(config.port) as sender:
            sender.sendall(wire.store())
            assert wire.status_of(sender) == 0


@pytest.mark.faults
@pytest.mark.parametrize("files", [1024, None])
def test_a_site_serves_reports_and_stops_during_a_flood_of_every_port(tmp_path, connect, files):
    feed = free_port()
    settings = {"hl7__enabled": True, "hl7__port": feed, "labels__language": "en"}
    with RunningSite(tmp_path / "home", **settings) as up:
        if files:
            resource.prlimit(up.process.pid, resource.RLIMIT_NOFILE, (files, files))
        for port, count in ((feed, 300), (up.dicom_port, 600), (up.port, 1040)):
            last = [connect(port) for _ in range(count)][-1]
        assert up.http.get("/healthz").status_code == 200
        with wire.associate(up.dicom_port) as sender:
            sender.sendall(wire.store())
            assert wire.status_of(sender) == 0
        assert b"MSA|AA" in connect(feed, b"\x0b" + oru(C).encode() + b"\x1c\r").recv(4096)
        eventually(lambda: 'densa_alerts{code="port_full"} 3' in up.http.get("/metrics").text, 10)
        assert "The HTTP port is full" in densa("status", "--home", up.home).stdout
        assert wire.is_closed(last)
        eventually(lambda: 'densa_alerts{code="port_full"} 0' in up.http.get("/metrics").text)

        with wire.associate(up.dicom_port) as stalled:
            stalled.sendall(wire.store()[:-1])
            for number in range(300):
                connect(up.dicom_port, b"\x01" * (number % 2))
            up.process.terminate()
            assert up.process.wait(20) == 0
    assert "Traceback" not in up.log.read_text()


@pytest.mark.faults
def test_a_coordinator_serves_and_reports_during_a_flood(tmp_path, connect):
    with RunningCoordinator(tmp_path / "home") as up:
        for number in range(1040):
            connect(up.port, HALF_A_HANDSHAKE * (number % 2))
        trust = ssl.create_default_context(cadata=CoordinatorHome(up.home).authority.certificate())
        url = f"https://127.0.0.1:{up.port}/healthz"
        assert httpx.get(url, verify=trust, trust_env=False, timeout=20).status_code == 200
        assert "port is full" in densa_json("status", "--home", up.home)["alerts"][0]
