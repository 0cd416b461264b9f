"""The child's side of `decoders`: read files on request until the parent hangs up."""

import json
import resource
import sys
import warnings
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

import cv2

from birads.reasons import Reason
from dicom_bridge.read import open_file, read_pixels

MAX_MEMORY = 4 << 30


def serve(parent: Connection) -> None:
    parent.send_bytes(b"ready")
    while True:
        request = json.loads(parent.recv_bytes())
        opened = open_file(Path(request["path"]))
        if isinstance(opened, Reason):
            parent.send_bytes(json.dumps({"reason": opened}).encode())
            continue
        # The header goes first, so that a crash in a codec is still booked to its study.
        parent.send_bytes(json.dumps({"header": opened[1].model_dump(mode="json")}).encode())
        reading = read_pixels(*opened, request["always_render"])
        outcome = {
            "reason": reading.reason,
            "voi": reading.voi,
            "render_version": reading.render_version,
            "shape": None if reading.picture is None else reading.picture.shape,
        }
        parent.send_bytes(json.dumps(outcome).encode())
        if reading.picture is not None:
            parent.send_bytes(reading.picture.tobytes())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    cv2.setNumThreads(1)
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file would hold patient data
    with suppress(EOFError, ConnectionError):
        serve(Connection(int(sys.argv[1])))
