"""Read DICOM files in child processes, so that a codec's crash or hang costs one image."""

import json
import os
import subprocess
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing import Pipe
from pathlib import Path
from queue import LifoQueue
from typing import Self

import numpy as np

from birads.errors import DensaError
from birads.header import Header
from birads.reading import Reading
from birads.reasons import Reason

TIME_LIMIT_SECONDS = 60.0
_START_SECONDS = 120.0


class Decoders:
    """A pool that is safe to share between threads. Its processes start when first needed."""

    def __init__(self, processes: int | None = None, seconds: float = TIME_LIMIT_SECONDS) -> None:
        size = processes or min(os.cpu_count() or 1, 4)
        self._all = [_Decoder(seconds) for _ in range(size)]
        self._idle: LifoQueue[_Decoder] = LifoQueue()
        for decoder in self._all:
            self._idle.put(decoder)

    def read(self, path: Path, always_render: bool = False) -> Reading:
        decoder = self._idle.get()
        try:
            return decoder.read(path, always_render)
        finally:
            self._idle.put(decoder)

    def read_all(self, paths: Iterable[Path], always_render: bool = False) -> Iterator[Reading]:
        """Read in parallel and answer in order, holding only a few pictures at a time."""
        with ThreadPoolExecutor(len(self._all)) as threads:
            ahead: deque[Future[Reading]] = deque()
            for path in paths:
                ahead.append(threads.submit(self.read, path, always_render))
                if len(ahead) > len(self._all):
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for decoder in self._all:
            decoder.close()


class _Decoder:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._process: subprocess.Popen[bytes] | None = None
        self._closed = False

    def read(self, path: Path, always_render: bool) -> Reading:
        """Blame an image only for what happens twice: a process may be killed from outside."""
        reading = self._attempt(path, always_render)
        if reading.reason is Reason.DECODER_FAILED:
            reading = self._attempt(path, always_render)
        return reading

    def close(self) -> None:
        self._closed = True
        self._stop()

    def _attempt(self, path: Path, always_render: bool) -> Reading:
        if self._process is None:
            self._start()
        header = None
        try:
            request = {"path": str(path.absolute()), "always_render": always_render}
            self._pipe.send_bytes(json.dumps(request).encode())
            opened = json.loads(self._receive(self._seconds))
            if "reason" in opened:
                return Reading(reason=Reason(opened["reason"]))
            header = Header.model_validate(opened["header"])
            outcome = json.loads(self._receive(self._seconds))
            picture = None
            if shape := outcome["shape"]:
                picture = np.frombuffer(self._receive(self._seconds), np.uint16).reshape(shape)
        except (EOFError, OSError):
            self._stop()
            return Reading(header, reason=Reason.DECODER_FAILED)
        reason = Reason(outcome["reason"]) if outcome["reason"] else None
        return Reading(header, picture, reason, outcome["voi"], outcome["render_version"])

    def _start(self) -> None:
        if self._closed:
            raise DensaError("Densa is stopping.", "Try again when it has started.")
        self._pipe, theirs = Pipe()
        with theirs:
            # The codecs' own output is dropped, since it can quote a file's content.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "dicom_bridge.decoder_process", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        try:
            self._receive(_START_SECONDS)
        except (EOFError, OSError):
            self._stop()
            raise DensaError(
                "The image decoder does not start.",
                "Check the host's free memory, then reinstall Densa.",
            ) from None

    def _receive(self, seconds: float) -> bytes:
        if not self._pipe.poll(seconds):
            raise TimeoutError
        return self._pipe.recv_bytes()

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.kill()
            process.wait()
