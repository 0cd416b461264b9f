"""Child processes that never outlive their parent."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Mapping
from typing import IO

_PARENT = "DENSA_PARENT_PID"
_GRACE_SECONDS = 10
_LOWEST_PRIORITY = 19

Process = subprocess.Popen[str]


def spawn(
    module: str,
    *arguments: object,
    stdout: IO[str] | int | None = None,
    stderr: IO[str] | int | None = None,
    environment: Mapping[str, str] | None = None,
    gives_way: bool = False,
) -> Process:
    """Run a module outside the terminal's group, so that Ctrl-C reaches only the parent.

    One that ``gives_way`` has the lowest priority, and stays in its parent's session, since
    Linux shares the processor equally among sessions, whatever their niceness.
    ``-P`` keeps the working directory, which may have a folder named ``store``, off the path.
    """
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", module, *map(str, arguments)],
        env={**(environment or {}), **os.environ, _PARENT: str(os.getpid())},
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=stderr,
        text=True,
        start_new_session=not gives_way,
        process_group=0 if gives_way else None,
    )
    if gives_way:
        os.setpriority(os.PRIO_PGRP, process.pid, _LOWEST_PRIORITY)
    return process


def stop(processes: Iterable[Process]) -> None:
    running = [process for process in processes if process.poll() is None]
    for process in running:
        process.terminate()
    deadline = time.monotonic() + _GRACE_SECONDS
    for process in running:
        try:
            process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def end_with_parent() -> None:
    """In a process that `spawn` started, stop once the parent is gone, even if it was killed."""
    parent = os.environ.pop(_PARENT, None)

    def watch() -> None:
        while str(os.getppid()) == parent:
            time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGTERM)

    if parent:
        threading.Thread(target=watch, daemon=True).start()
