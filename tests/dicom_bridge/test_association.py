"""Associations that Densa requests from another node."""

import signal
import socket
import subprocess
import sys

_REQUEST = """
import signal, sys
from pynetdicom import build_context
from dicom_bridge.network.association import ScuConfig, open_association
from dicom_bridge.network.peer import RemoteAe

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
config = ScuConfig("DENSA", RemoteAe("PACS", "127.0.0.1", int(sys.argv[1])))
with open_association(config, [build_context("1.2.840.10008.1.1")]):
    pass
"""


def test_ctrl_c_ends_a_process_that_waits_for_an_association():
    with socket.create_server(("127.0.0.1", 0)) as pacs:
        pacs.settimeout(60)
        command = [sys.executable, "-c", _REQUEST, str(pacs.getsockname()[1])]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                with pacs.accept()[0] as connection:
                    assert connection.recv(1) == b"\x01"  # A-ASSOCIATE-RQ
                    process.send_signal(signal.SIGINT)
                    assert process.wait(20) == -signal.SIGINT
            finally:
                process.kill()
