"""Run a daemon as its systemd units would: with the watchdog, and the hourly backup.

A container engine restarts a container that ends, but not one that is unhealthy. So the supervisor
kills a daemon that is stuck, and ends.
"""

import signal
import socket
import struct
import time
from collections.abc import Sequence
from contextlib import suppress

from agent.container.volume import Volume
from birads.errors import DensaError
from runtime import processes

# As TimeoutStartSec, WatchdogSec and TimeoutStopSec in the units.
START_SECONDS = 30 * 60
WATCHDOG_SECONDS = 90
STOP_SECONDS = 45

_TICK_SECONDS = 0.5
_CREDENTIALS = struct.Struct("iII")  # struct ucred


def supervise(volume: Volume, command: Sequence[str]) -> None:
    """Return once SIGTERM or SIGINT has stopped the daemon. Raise if it ends in any other way."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notifications:
        notifications.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        notifications.bind("")  # the kernel chooses an abstract name
        notifications.settimeout(_TICK_SECONDS)
        environment = {
            "NOTIFY_SOCKET": "@" + notifications.getsockname()[1:].decode(),
            "TMPDIR": str(volume.temporary),
        }
        signals: list[int] = []
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda received, _: signals.append(received))
        daemon = processes.spawn(
            "agent", *command, "--home", volume.home, forced_environment=environment
        )
        backups = _HourlyBackup(volume)
        # Ticks are counted, not the clock, so that pausing the container is no fault.
        seconds_left: float = START_SECONDS
        try:
            while not signals and daemon.poll() is None:
                try:
                    if _reports_health(notifications, daemon.pid):
                        seconds_left = WATCHDOG_SECONDS
                except TimeoutError:
                    seconds_left -= _TICK_SECONDS
                if seconds_left <= 0:
                    processes.kill(daemon, wait_seconds=STOP_SECONDS)
                    raise DensaError(
                        "The daemon was stuck, and has been killed. Nothing is lost.",
                        "Start the container again, unless its restart policy does.",
                    )
                backups.start_if_due()
        finally:
            processes.stop([daemon, *backups.running], grace_seconds=STOP_SECONDS)
    if not signals or daemon.returncode not in (0, -signal.SIGTERM):
        raise DensaError(
            f"The daemon has ended with status {daemon.returncode}.", "See the log above."
        )


def _reports_health(notifications: socket.socket, daemon_pid: int) -> bool:
    """Wait for a message of sd_notify(3). With the host's network, anyone could send one."""
    message, ancillary, _, _ = notifications.recvmsg(4096, socket.CMSG_SPACE(_CREDENTIALS.size))
    senders = [_CREDENTIALS.unpack(data)[0] for _, _, data in ancillary]
    return senders == [daemon_pid] and bool({b"READY=1", b"WATCHDOG=1"} & {*message.split(b"\n")})


class _HourlyBackup:
    """The command itself decides whether routine backups are set up, and whether one is due."""

    def __init__(self, volume: Volume) -> None:
        self.running: list[processes.Process] = []
        self._home = volume.home
        self._hour = _current_hour()

    def start_if_due(self) -> None:
        self.running = [each for each in self.running if each.poll() is None]
        earlier, self._hour = self._hour, _current_hour()
        if self._hour != earlier and not self.running:
            command = "backup", "--routine", "--if-due", "--home", self._home
            with suppress(OSError):  # no memory for a process: `backup_overdue` tells if that lasts
                self.running = [processes.spawn("agent", *command, low_priority=True)]


def _current_hour() -> int:
    return time.localtime().tm_hour
