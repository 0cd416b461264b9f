import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from hl7apy.parser import parse_message

from birads.errors import DensaError, InputError
from birads.split import Split
from ris_bridge.hl7 import listener
from ris_bridge.hl7.segment_writer import build_acknowledgements
from tests.support.daemons import (
    RunningSite,
    densa_in_process,
    densa_json,
    eventually,
    free_port,
    is_open,
)
from tests.support.images import save, today
from tests.support.ris import B, C, a40, inbox, oru


def _mllp_send(port, message, folder):
    """python-hl7's command-line client."""
    (folder / "message.hl7").write_text(message)
    program = Path(sys.executable).with_name("mllp_send")
    command = [
        program,
        "--loose",
        "--port",
        str(port),
        "--file",
        folder / "message.hl7",
        "127.0.0.1",
    ]
    answer = subprocess.run(command, capture_output=True, check=True).stdout
    return parse_message(answer.strip(b"\x0b\x1c\r\n").decode())


@pytest.mark.slow
def test_a_report_makes_a_study_trainable_and_a_correction_changes_it(bundle, tmp_path):
    port, images = free_port(), today(PatientID="P1")
    settings = {"hl7__enabled": True, "hl7__port": port, "labels__language": "en"}
    with inbox() as ris, RunningSite(tmp_path / "home", results__ris=ris.address, **settings) as up:
        site, home = up.site, ("--home", up.home)

        def labels():
            return {each.density for split in Split for each in site.cohorts.select(split)}

        answer = _mllp_send(port, oru("MAMMOGRAM", B, patient="P1"), tmp_path)
        assert answer.validate()
        assert (answer.msa.msa_1.value, answer.msa.msa_2.value) == ("AA", "MSG1")
        up.process.kill()
        up.process.wait()
        up.start()
        site.settings_file.change({"labels.influenced": "everywhere"})
        up.serve_model(bundle)
        up.send(save(images, tmp_path / "in"))
        eventually(lambda: ris)
        assert labels() == {"b"}

        _mllp_send(port, oru(C, status="C", patient="P1"), tmp_path)
        _mllp_send(port, a40("OLD", "P1"), tmp_path)
        assert labels() == {"c"}
        (traced,) = densa_json("trace", "ACC1", *home)
        history = [(e["density"], e["influenced"], e["counts"]) for e in traced["labels"]]
        assert history == [("b", False, False), ("c", True, True)]
        assert "label 2 (67%), merge 1" in densa_in_process("labels", "status", *home).stdout
    assert not any(word in up.log.read_text() for word in ("ACC1", "Doe", "Traceback"))


@pytest.fixture
def listen():
    with ExitStack() as stack:

        def listen(*senders):
            port = listener.MllpListenerConfig("127.0.0.1", free_port(), senders, None)
            stack.enter_context(
                listener.run_mllp_listener(port, lambda b: build_acknowledgements(b, "AA"))
            )
            return lambda source="127.0.0.1": stack.enter_context(
                socket.create_connection(("127.0.0.1", port.port), 20, (source, 0))
            )

        yield listen


def _block(message):
    return b"\x0b" + message.encode() + b"\x1c\r"


def _answers(connection, count=1):
    received = b""
    try:
        while received.count(b"\x1c\r") < count and (data := connection.recv(4096)):
            received += data
    except ConnectionResetError:
        pass
    return [part[:2].decode() for part in received.split(b"MSA|")[1:]]


def test_only_listed_senders_are_heard(listen):
    connect = listen("127.0.0.2", "127.0.1.0/24")
    for source, expected in (("127.0.0.1", []), ("127.0.0.2", ["AA"]), ("127.0.1.9", ["AA"])):
        connection = connect(source)
        connection.sendall(_block(oru(C)))
        assert _answers(connection) == expected


def test_messages_in_pieces_and_back_to_back(listen):
    connection, data = listen()(), _block(oru(C)) + b"\n" + _block(oru(B))
    for at in range(0, len(data), 7):
        connection.sendall(data[at : at + 7])
    assert _answers(connection, 2) == ["AA", "AA"]


def test_a_message_past_the_limit_is_refused_and_the_feed_goes_on(listen, monkeypatch):
    monkeypatch.setattr(listener, "MAX_BYTES", 1 << 20)
    connection = listen()()
    connection.sendall(_block(oru("x" * (3 << 20))) + _block(oru(C)))
    assert _answers(connection, 2) == ["AE", "AA"]


def test_dead_and_stalled_connections_lock_nobody_out(listen, monkeypatch):
    monkeypatch.setattr(listener, "MESSAGE_SECONDS", 0.5)
    connect = listen()
    stalled, stranger = connect(), connect()
    stalled.sendall(b"\x0bMSH|")
    stranger.sendall(b"GET / HTTP/1.1\r\n\r\n")
    assert _answers(stalled) == _answers(stranger) == []
    connections = []
    for _ in range(listener.MAX_CONNECTIONS + 1):
        connections.append(connect())
        connections[-1].sendall(_block(oru(C)))
        assert _answers(connections[-1]) == ["AA"]
    assert connections[0].recv(1) == b""


def test_a_port_in_use_is_named():
    port = listener.MllpListenerConfig("127.0.0.1", free_port(), (), None)
    with (
        listener.run_mllp_listener(port, bytes),
        pytest.raises(DensaError, match=r"hl7\.port"),
        listener.run_mllp_listener(port, bytes),
    ):
        pass
    assert not is_open(port.port)


def test_it_is_off_by_default_and_needs_a_language_and_a_list(site):
    assert not site.settings.hl7.enabled
    for change, cause in (
        ({"hl7.enabled": True}, "language"),
        ({"hl7.host": "0.0.0.0"}, "senders"),
    ):
        with pytest.raises(InputError, match=cause):
            site.settings_file.change(change)
