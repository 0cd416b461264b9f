"""Checks of the host: files, disk, SQLite, limits, ports and clock."""

import errno
import os
import shutil
import socket
import sqlite3
import stat
import subprocess
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from agent.health.doctor.finding import DoctorFinding
from agent.home import layout
from agent.home.daemon_state import DaemonState
from agent.terminal import format_bytes

_LOW_DISK_WARNING_BYTES = 5 * 10**9
_MIN_SQLITE_VERSION = (3, 34)
_MIN_OPEN_FILES = 4096
_COMMAND_SECONDS = 30


def check_permissions(home: Path) -> Iterator[DoctorFinding]:
    paths = [home, *home.iterdir(), *(home / layout.KEYS).rglob("*")]
    private = [home, *(home / layout.KEYS).rglob("*.key")]
    unusable = [
        each
        for each in paths
        if each.name != "lost+found"
        and each.exists()
        and not os.access(each, os.R_OK if each.suffix in (".pem", ".crt", ".key") else os.W_OK)
    ]
    exposed = [each for each in private if stat.S_IMODE(each.stat().st_mode) & 0o077]
    if unusable:
        remedy = f"As root, run `chown -R {home.owner()}: {home}`."
        yield DoctorFinding("permissions", "failed", f"This user cannot use {unusable[0]}.", remedy)
    elif exposed:
        remedy = f"Run `chmod -R go= {home}`."
        yield DoctorFinding("permissions", "warning", f"Other users can open {exposed[0]}.", remedy)
    else:
        yield DoctorFinding("permissions", "ok", "Only its owner can open the home.")
    for folder in home.glob(f"{layout.REPLACED_PREFIX}*"):
        text = f"{folder} holds the data from before a restore. Erasure does not affect it."
        yield DoctorFinding(
            "permissions", "warning", text, "Delete it once you have checked the restore."
        )


def check_disk_space(home: Path, reserved: int) -> Iterator[DoctorFinding]:
    free = shutil.disk_usage(home).free
    text = f"{format_bytes(free)} are free."
    remedy = "Free up disk space, or move the home to a larger disk."
    if free < reserved:
        yield DoctorFinding(
            "disk", "failed", f"{text} Work stops below {format_bytes(reserved)}.", remedy
        )
    elif free < reserved + _LOW_DISK_WARNING_BYTES:
        yield DoctorFinding("disk", "warning", text, remedy)
    else:
        yield DoctorFinding("disk", "ok", text)


def check_disk_encryption(
    home: Path, devices: Path = Path("/sys/dev/block")
) -> Iterator[DoctorFinding]:
    number = home.stat().st_dev
    if not (os.access(devices, os.R_OK | os.X_OK) and any(devices.glob("*"))):
        text = "The disks are hidden, as in a container. Check on the host that it is encrypted."
        yield DoctorFinding("encryption", "skipped", text)
    elif _is_encrypted(devices / f"{os.major(number)}:{os.minor(number)}"):
        yield DoctorFinding("encryption", "ok", "The home is on an encrypted (dm-crypt) volume.")
    else:
        yield DoctorFinding(
            "encryption",
            "warning",
            "The home is not on a dm-crypt volume, and Densa does not encrypt its files.",
            "Use LUKS, unless the hypervisor, storage array or file system encrypts it.",
        )


def check_sqlite() -> Iterator[DoctorFinding]:
    """Check the SQLite library that this Python has loaded."""
    name, minimum = f"SQLite {sqlite3.sqlite_version}", ".".join(map(str, _MIN_SQLITE_VERSION))
    remedy = f"Install Densa with a Python whose SQLite is {minimum} or later, and has JSON1."
    if sqlite3.sqlite_version_info < _MIN_SQLITE_VERSION:
        yield DoctorFinding("sqlite", "failed", f"{name} is older than {minimum}.", remedy)
        return
    try:
        with closing(sqlite3.connect(":memory:")) as db:
            db.execute("SELECT json_extract(value, '$') FROM json_each(json_array(1))")
    except sqlite3.OperationalError:
        yield DoctorFinding("sqlite", "failed", f"{name} lacks the JSON functions.", remedy)
    else:
        yield DoctorFinding("sqlite", "ok", f"{name} is recent enough, and has the JSON functions.")


def check_resource_limits(daemon: DaemonState) -> Iterator[DoctorFinding]:
    """Check the daemon's resource limits, which can differ from this command's."""
    if (files := daemon.max_open_files) is None:
        yield DoctorFinding("limits", "skipped", "They are known only while the daemon is running.")
        return
    text = f"The daemon may open {files:,} files"
    if files < _MIN_OPEN_FILES:
        remedy = f"Raise LimitNOFILE or `ulimit -n` to {_MIN_OPEN_FILES} or more, and restart it."
        yield DoctorFinding(
            "limits", "warning", f"{text}, so it accepts fewer connections.", remedy
        )
    else:
        yield DoctorFinding("limits", "ok", f"{text}.")
    if daemon.max_file_bytes is not None:
        text = f"The daemon cannot write a file of more than {format_bytes(daemon.max_file_bytes)}."
        yield DoctorFinding(
            "limits", "warning", text, "Lift LimitFSIZE or `ulimit -f`, and restart it."
        )


def check_port(
    setting: str, address: tuple[str, int], *, is_running: bool
) -> Iterator[DoctorFinding]:
    name, number = address
    family = socket.AF_INET6 if ":" in name else socket.AF_INET
    where, change = f"{name}:{number} ({setting})", f"or change {setting}"
    try:
        socket.create_server(address, family=family).close()
    except OSError as error:
        if error.errno == errno.EADDRINUSE and is_running:
            yield DoctorFinding("ports", "ok", f"{where} is open.")
        elif error.errno == errno.EACCES:
            yield DoctorFinding("ports", "skipped", f"Only the systemd unit may open {where}.")
        else:
            text = f"Cannot listen on {where}: {os.strerror(error.errno or 0)}."
            yield DoctorFinding("ports", "failed", text, f"Stop what uses it, {change}.")
    else:
        if is_running:
            text = f"The daemon does not listen on {where}."
            yield DoctorFinding(
                "ports", "failed", text, "Restart it, so that the setting takes effect."
            )
        else:
            yield DoctorFinding("ports", "ok", f"{where} is free.")


def check_time_sync() -> Iterator[DoctorFinding]:
    answer = command_output("timedatectl", "show", "--property=NTPSynchronized", "--value")
    if answer == "yes":
        yield DoctorFinding("clock", "ok", "The clock is synchronised.")
    elif answer == "no":
        remedy = "Run `timedatectl set-ntp true`."
        yield DoctorFinding("clock", "warning", "The clock is not synchronised.", remedy)
    else:
        yield DoctorFinding(
            "clock", "skipped", "timedatectl does not say whether it is synchronised."
        )


def _is_encrypted(device: Path) -> bool:
    """Also look at the underlying devices, as for LVM on LUKS."""
    uuid, below = device / "dm/uuid", list(device.glob("slaves/*"))
    if uuid.exists() and uuid.read_text().startswith(("CRYPT-LUKS", "CRYPT-PLAIN")):
        return True
    return bool(below) and all(map(_is_encrypted, below))


def command_output(*command: str) -> str | None:
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=_COMMAND_SECONDS, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.strip()
