"""Run a `densa` command in a child process, which sends its progress and error through a pipe."""

import json
import os
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from birads.errors import DensaError, LimitError
from runtime import processes, progress
from runtime.progress import Progress

USER_VARIABLE = "DENSA_REQUESTED_BY"
MAX_OUTPUT_MB = 64

_DESCRIPTOR_VARIABLE = "DENSA_PARENT_FD"
_PROGRESS_SECONDS = 0.2


class ChildCommand:
    """Starts at once, at low priority. The audit log names ``by`` as the command's user.

    Its standard output goes to an unnamed file in ``scratch``, since it may have patient data.
    """

    def __init__(
        self, arguments: Sequence[object], by: str = "", scratch: Path | None = None
    ) -> None:
        self.progress: Progress | None = None
        self.output = ""
        self._stdout = tempfile.TemporaryFile("w+", errors="replace", dir=scratch)  # noqa: SIM115
        read_end, write_end = os.pipe()
        self._pipe = os.fdopen(read_end, encoding="ascii")
        try:
            self._process = processes.spawn(
                "agent",
                *arguments,
                stdout=self._stdout,
                pass_fds=[write_end],
                forced_environment={_DESCRIPTOR_VARIABLE: str(write_end), USER_VARIABLE: by},
                low_priority=True,
            )
        finally:
            os.close(write_end)

    def wait(self) -> DensaError | None:
        """Follow `progress` until the command ends, read its `output`, and return its error.

        A command that prints a report and ends with status 1, as `densa doctor` does, has no error.
        """
        error = None
        with self._pipe, self._stdout:
            for line in self._pipe:
                with suppress(ValueError):  # it was killed in the middle of a line
                    message = json.loads(line)
                    if "problem" in message:
                        error = DensaError(**message)
                    else:
                        self.progress = Progress(**message)
            status = self._process.wait()
            if os.fstat(self._stdout.fileno()).st_size > MAX_OUTPUT_MB << 20:
                problem = f"Its report is larger than {MAX_OUTPUT_MB} MB, and is not shown."
                return error or LimitError(problem, "Run the command on the host to read it.")
            self._stdout.seek(0)
            self.output = self._stdout.read()
        if error or status == 0 or (status == 1 and self.output):
            return error
        return DensaError(f"Its process ended with status {status}.", "See the log, and try again.")

    def stop(self) -> None:
        processes.stop([self._process])


class ParentPipe:
    """The child's end of the pipe."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._step, self._sent_at = "", 0.0

    @classmethod
    def connect(cls) -> "ParentPipe | None":
        """If a `ChildCommand` started this process, send it all progress from now on."""
        descriptor = os.environ.pop(_DESCRIPTOR_VARIABLE, None)
        if descriptor is None:
            return None
        pipe = cls(int(descriptor))
        progress.listeners.append(pipe.send_progress)
        return pipe

    def send_progress(self, latest: Progress) -> None:
        if latest.step != self._step or time.monotonic() > self._sent_at + _PROGRESS_SECONDS:
            self._step, self._sent_at = latest.step, time.monotonic()
            self._send(latest._asdict())

    def send_error(self, error: DensaError) -> None:
        self._send({"problem": error.problem, "remedy": error.remedy})

    def _send(self, message: object) -> None:
        with open(self._descriptor, "w", encoding="ascii", closefd=False) as pipe:
            print(json.dumps(message), file=pipe)
