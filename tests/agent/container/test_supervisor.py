"""`densa container start` and `densa container health`, with real daemons and no image."""

import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from agent.container import supervisor
from agent.home.daemon_state import DaemonState, PortState
from store import lock
from tests.support.daemons import densa_in_process, eventually, free_port, is_open

INSTALLERS = Path(__file__).parents[3] / "installers"


@contextmanager
def started(folder, name, settings, setup=""):
    """Yield the supervisor and its daemon. ``setup`` is run in the supervisor first."""
    (folder / name).write_text(settings)
    (folder / "volume").mkdir(exist_ok=True)
    code = f"from agent.container import supervisor\n{setup}\nimport agent.__main__"
    options = "--volume", folder / "volume", "--settings", folder
    with (folder / "log").open("a") as log:
        command = [sys.executable, "-P", "-c", code, "container", "start", *options]
        process = subprocess.Popen(command, stdout=log, stderr=log)
    try:
        eventually(lambda: is_healthy(folder) or process.poll() is not None)
        assert process.poll() is None, (folder / "log").read_text()
        children = psutil.Process(process.pid).children()
        yield process, next(each for each in children if "serve" in each.cmdline())
    finally:
        process.terminate()
        process.wait()


def health(home, status):
    done = densa_in_process("container", "health", "--home", home, status=status)
    return done.stdout + done.stderr


def is_healthy(folder):
    try:
        return health(folder / "volume/home", 0)
    except AssertionError:
        return False


def site_settings(http_port):
    return f'site = "north"\ndicom.port = {free_port()}\nhttp.port = {http_port}\n'


def test_the_health_check_follows_the_daemons_state(tmp_path, monkeypatch):
    path = tmp_path / "daemon.lock"
    assert "not running" in health(tmp_path / "absent", 1)
    ports = (PortState(name="HTTP", connections=0, is_full=False, refused=0, refusals=()),)
    with lock.exclusive(path), lock.state_writer(path) as write:
        assert "still starting" in health(tmp_path, 1)
        write(DaemonState(ports=ports, fault="A thread hangs.").model_dump_json())
        assert "A thread hangs." in health(tmp_path, 1)
        write(DaemonState(ports=ports, storing_fault="No storing.").model_dump_json())
        assert "No storing." in health(tmp_path, 1)
        write(DaemonState(ports=ports).model_dump_json())
        assert "healthy" in health(tmp_path, 0)
        monkeypatch.setattr(lock, "_STALE_HEARTBEAT_SECONDS", -1)
        monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 0)
        assert "frozen" in health(tmp_path, 1)
    assert "not running" in health(tmp_path, 1)


@pytest.mark.parametrize("unit", ["densa.service", "densa-coordinator.service"])
def test_the_time_limits_are_those_of_the_units(unit):
    assert {
        f"TimeoutStartSec={supervisor.START_SECONDS // 60}min",
        f"WatchdogSec={supervisor.WATCHDOG_SECONDS}",
        f"TimeoutStopSec={supervisor.STOP_SECONDS}",
    } <= {*(INSTALLERS / unit).read_text().splitlines()}


@pytest.mark.slow
def test_a_site_stops_cleanly_and_backs_itself_up_on_the_hour(tmp_path):
    port, backups, hour = free_port(), tmp_path / "backups", tmp_path / "next-hour"
    backups.mkdir()
    (tmp_path / "passphrase").write_text("a long passphrase")
    settings = site_settings(port) + (
        f'backup.destination = "{backups}"\nbackup.passphrase_file = "{tmp_path}/passphrase"'
    )
    setup = f"import os; supervisor._current_hour = lambda: os.path.exists({str(hour)!r})"
    with started(tmp_path, "densa.toml", settings, setup) as (process, daemon):
        assert is_open(port)
        assert daemon.environ()["TMPDIR"] == str(tmp_path / "volume/temporary")
        assert list(backups.iterdir()) == []
        hour.touch()
        eventually(lambda: list(backups.glob("*/*.backup")))
    assert (process.returncode, daemon.is_running()) == (0, False)
    assert "Stopping." in (tmp_path / "log").read_text()
    assert "not running" in health(tmp_path / "volume/home", 1)


@pytest.mark.slow
def test_a_new_site_without_c_store_is_healthy(tmp_path):
    dicom, http = free_port(), free_port()
    settings = f'site = "north"\ndicom.enabled = false\ndicom.port = {dicom}\nhttp.port = {http}\n'
    with started(tmp_path, "densa.toml", settings) as (process, _):
        assert (is_open(dicom), is_open(http)) == (False, True)
    assert process.returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sent", "told"), [(signal.SIGSTOP, "was stuck"), (signal.SIGKILL, "ended with status -9")]
)
def test_the_container_ends_if_its_daemon_is_stuck_or_dead(tmp_path, sent, told):
    """Its watchdog's time is made short only once the daemon is stopped, whatever the load."""
    setup = """
import psutil
reports_health = supervisor._reports_health
def hurried(notifications, pid):
    is_stopped = psutil.Process(pid).status() == psutil.STATUS_STOPPED
    notifications.settimeout(0.001 if is_stopped else 0.5)
    is_reported = reports_health(notifications, pid)
    print("reported", is_reported, flush=True)
    return is_reported
supervisor._reports_health = hurried
supervisor.START_SECONDS = float("inf")
"""
    settings = f'address = "127.0.0.1:{free_port()}"'
    with started(tmp_path, "coordinator.toml", settings, setup) as (process, daemon):
        eventually(lambda: (tmp_path / "log").read_text().count("reported True") >= 2)
        daemon.send_signal(sent)
        assert process.wait(90) == 1
    assert not daemon.is_running()
    assert told in (tmp_path / "log").read_text()
