"""Files that are whole and on disk, or not there at all."""

import os
import secrets
from collections.abc import Mapping
from pathlib import Path
from shutil import rmtree

PARTIAL_PREFIX = ".partial-"


def write(path: Path, data: bytes | memoryview, scratch: Path | None = None) -> None:
    """Replace a file in one step, synced and readable by its owner alone.

    It is written in ``scratch`` first, or else beside its place.
    """
    partial = _beside(scratch / path.name if scratch else path)
    try:
        partial.touch(0o600, exist_ok=False)
        partial.write_bytes(data)
        move(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def write_folder(path: Path, files: Mapping[str, bytes]) -> None:
    """Make a folder of files appear in one step, in place of any that is there."""
    partial = _beside(path)
    partial.mkdir(parents=True)
    try:
        for name, data in files.items():
            write(partial / name, data)
        rmtree(path, ignore_errors=True)
        move(partial, path)
    finally:
        rmtree(partial, ignore_errors=True)


def move(source: Path, target: Path) -> None:
    """Rename within one file system, so that the content and the name survive a power cut."""
    sync(source)
    source.replace(target)
    sync(target.parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _beside(path: Path) -> Path:
    return path.with_name(PARTIAL_PREFIX + secrets.token_hex(8))
