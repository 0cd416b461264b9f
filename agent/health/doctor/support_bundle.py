"""Write a zip file for outside support, from sources that hold no patient data."""

import platform
import shutil
import subprocess
import zipfile
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

from pydantic_core import to_json, to_jsonable_python

from agent.health.doctor.checks import run_doctor_checks
from agent.health.status import read_coordinator_status, read_site_status
from agent.home.settings.schema import shown_settings
from agent.home.settings.types import SECRET_FILE_SETTINGS
from agent.home.site import Site
from agent.home.site_or_coordinator import (
    home_settings_file,
    is_coordinator,
    open_site_or_coordinator,
)
from agent.logs import redacted_traceback
from birads.errors import DensaError, RefusedError
from inference.backends import host

_LOG_LINES = 20_000


def write_support_bundle(home: Path, target: Path) -> list[str]:
    """Return the names of its files. A part that cannot be collected is replaced by its error."""
    parts: dict[str, Callable[[Path], Any]] = {
        "doctor.json": lambda home: list(run_doctor_checks(home)),
        "status.json": _collect_status,
        "settings.json": _redacted_settings,
        "audit-counts.json": lambda home: open_site_or_coordinator(home).audit.counts(),
        "host.json": _collect_host_info,
    }
    home_settings_file(home)  # raises if this is not a home
    if target.exists():
        raise RefusedError(f"{target} exists, and is untouched.", "Name a new file.")
    contents = {
        name: to_json(_collect_or_error(part, home), indent=2) for name, part in parts.items()
    }
    contents["journal.txt"] = _read_systemd_journal(
        "densa-coordinator" if is_coordinator(home) else "densa"
    )
    with zipfile.ZipFile(target, "x", zipfile.ZIP_DEFLATED) as bundle:
        for name, content in contents.items():
            bundle.writestr(name, content)
    return list(contents)


def _collect_or_error(part: Callable[[Path], Any], home: Path) -> Any:
    try:
        return part(home)
    except Exception as error:
        return {"error": str(error) if isinstance(error, DensaError) else redacted_traceback(error)}


def _collect_status(path: Path) -> Any:
    home = open_site_or_coordinator(path)
    return to_jsonable_python(
        read_site_status(home) if isinstance(home, Site) else read_coordinator_status(home)
    )


def _redacted_settings(home: Path) -> Any:
    settings = shown_settings(home_settings_file(home).load())
    if screening := settings.get("screening"):
        screening["test_patient_ids"] = ["..."] * len(screening["test_patient_ids"])
    for table, key in (name.split(".") for name in SECRET_FILE_SETTINGS):
        if settings.get(table, {}).get(key):
            settings[table][key] = "..."
    return settings


def _collect_host_info(_: Path) -> Any:
    return {
        "system": platform.platform(),
        "python": platform.python_version(),
        "cores": host.cpu_cores(),
        "backends": host.available_backends(),
        "packages": dict(sorted((each.name, each.version) for each in metadata.distributions())),
    }


def _read_systemd_journal(unit: str) -> bytes:
    command = ["journalctl", "--unit", unit, "--lines", str(_LOG_LINES), "--no-pager", "--quiet"]
    journal = shutil.which(command[0]) and subprocess.run(command, capture_output=True).stdout
    return (
        journal
        or f"This user cannot read the journal. As root, run: {' '.join(command)}\n".encode()
    )
