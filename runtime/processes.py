"""Start, watch and stop child processes. None of them outlives its parent."""

import os
import re
import resource
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

FROZEN_SECONDS = 45
"""A child that shows no sign of life for so long counts as frozen."""

_PARENT_PID = "DENSA_PARENT_PID"
_GRACE_SECONDS = 10
_HEARTBEAT_SECONDS = 2
_SAMPLE_SECONDS = 1.0
_MAX_NICENESS = 19
_GIL_WAKES_PER_SECOND = 50  # a thread that waits for the GIL wakes up to 200 times a second

Process = subprocess.Popen[str]


def spawn(
    module: str,
    *arguments: object,
    stdout: IO[str] | int | None = None,
    stderr: IO[str] | int | None = None,
    pass_fds: Sequence[int] = (),
    environment: Mapping[str, str] | None = None,
    forced_environment: Mapping[str, str] | None = None,
    low_priority: bool = False,
    same_session: bool = False,
) -> Process:
    """Run ``python -P -m module``. The module calls `end_with_parent` when it starts.

    The child has its own process group, so Ctrl-C reaches only the parent. ``-P`` keeps the
    working directory, which may have a folder named ``store``, off the import path. The parent's
    variables override ``environment``, and ``forced_environment`` overrides them.

    A child with ``low_priority`` stays in the ``same_session`` as its parent, because Linux shares
    the CPU equally among sessions, whatever their niceness.
    """
    same_session = same_session or low_priority
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", module, *map(str, arguments)],
        env={
            **(environment or {}),
            **os.environ,
            **(forced_environment or {}),
            _PARENT_PID: str(os.getpid()),
        },
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=stderr,
        pass_fds=pass_fds,
        text=True,
        start_new_session=not same_session,
        process_group=0 if same_session else None,
    )
    if low_priority:
        lower_priority(process, by=_MAX_NICENESS)
    return process


def lower_priority(process: Process, *, by: int) -> None:
    """Raise the niceness of all threads of a child that runs in its parent's session."""
    os.setpriority(os.PRIO_PGRP, process.pid, min(os.nice(0) + by, _MAX_NICENESS))


def stop(processes: Iterable[Process], grace_seconds: float | None = None) -> None:
    """Send SIGTERM, and kill those that still run after a grace period."""
    running = [process for process in processes if process.poll() is None]
    for process in running:
        process.terminate()
    deadline = time.monotonic() + (grace_seconds or _GRACE_SECONDS)
    for process in running:
        try:
            process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            kill(process)


def kill(process: Process, *, wait_seconds: float | None = None) -> None:
    """Send SIGKILL and wait. Limit the wait for a child that may hang in a device driver."""
    process.kill()
    with suppress(subprocess.TimeoutExpired):
        process.wait(wait_seconds)


class _ThreadCounters(NamedTuple):
    cpu_ticks: int
    wakes: int
    preemptions: int


class ProcessMonitor:
    """Watch a child through /proc. Even an idle one runs its heartbeat, unless it is frozen."""

    def __init__(self, process: Process) -> None:
        self._folder = Path(f"/proc/{process.pid}")
        self._threads: dict[str, _ThreadCounters] = {}
        self._page_faults = 0
        self._sampled_at = self._alive_at = time.monotonic()

    def silent_seconds(self) -> float:
        """Return for how long its threads have not run, or have only waited for the GIL."""
        with suppress(OSError):  # the process or one of its threads has just ended
            if self._has_progressed():
                self._alive_at = time.monotonic()
        return time.monotonic() - self._alive_at

    def memory_mb(self) -> int:
        """Return the memory that it has allocated. Libraries mapped from files do not count."""
        with suppress(OSError):
            if found := re.search(r"RssAnon:\s*(\d+)", (self._folder / "status").read_text()):
                return int(found[1]) >> 10
        return 0

    def _has_progressed(self) -> bool:
        """Page faults count too: a child that is still importing wakes often, to read the disk."""
        threads = {each.name: _read_counters(each) for each in self._folder.glob("task/*")}
        page_faults = _sum_stat_fields(self._folder, 10, 12)  # minflt and majflt
        now = time.monotonic()
        max_wakes = _GIL_WAKES_PER_SECOND * (now - self._sampled_at)
        progressed = page_faults != self._page_faults
        for thread_id, counters in threads.items():
            before = self._threads.get(thread_id)
            if before is None or (counters != before and counters.wakes - before.wakes < max_wakes):
                progressed = True
        self._threads, self._page_faults, self._sampled_at = threads, page_faults, now
        return progressed


def _read_counters(thread: Path) -> _ThreadCounters:
    switches = re.findall(r"ctxt_switches:\s*(\d+)", (thread / "status").read_text())
    wakes, preemptions = map(int, switches or [0, 0])
    cpu_ticks = _sum_stat_fields(thread, 14, 15)  # utime and stime
    return _ThreadCounters(cpu_ticks, wakes, preemptions)


def _sum_stat_fields(folder: Path, *numbers: int) -> int:
    """Fields are numbered as in proc(5). The second is a name, which can contain spaces."""
    after_name = (folder / "stat").read_text().rpartition(")")[2].split()
    return sum(int(after_name[number - 3]) for number in numbers)


def wait_unless_frozen(process: Process) -> int:
    """Return the child's exit status. Kill it if it freezes."""
    monitor = ProcessMonitor(process)
    while process.poll() is None:
        _wait_for_exit(process.pid, seconds=_SAMPLE_SECONDS)
        if monitor.silent_seconds() > FROZEN_SECONDS:
            kill(process)
    return process.returncode


def end_with_parent(*, heartbeat: bool = True) -> None:
    """In a child of `spawn`, raise SIGTERM once the parent is gone, even if it was killed.

    With ``heartbeat`` a thread wakes every two seconds, which `ProcessMonitor` relies on.
    """
    parent = os.environ.pop(_PARENT_PID, None)
    if not parent:
        return

    def watch() -> None:
        while os.getppid() == int(parent):
            _wait_for_exit(int(parent), seconds=_HEARTBEAT_SECONDS if heartbeat else None)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, name="parent-watcher", daemon=True).start()


def disable_core_dumps() -> None:
    """A core file would hold patient data."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _wait_for_exit(pid: int, *, seconds: float | None) -> None:
    """Block until a process ends. It may return early, so callers check for themselves.

    pidfd_open needs Linux 5.3 and is in systemd's @system-service. Without it, sleep a second.
    """
    try:
        descriptor = os.pidfd_open(pid)
    except ProcessLookupError:
        return
    except (AttributeError, OSError):
        time.sleep(1)
        return
    try:
        poll = select.poll()  # select() fails for a descriptor above 1023
        poll.register(descriptor, select.POLLIN)
        poll.poll(None if seconds is None else 1000 * seconds)
    finally:
        os.close(descriptor)
