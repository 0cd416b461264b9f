"""Find the DICOM files among the paths that a user names."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from birads.errors import InputError, NotFoundError


def find_files(paths: Iterable[Path]) -> list[Path]:
    """List each named file, and each named folder's DICOM files at any depth, once."""
    found: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise NotFoundError(f"{path} does not exist.", "Check the path.")
        for file in _walk(path) if path.is_dir() else [path]:
            found.setdefault(file.resolve(), file)
    if not found:
        raise InputError("No DICOM file was found.", "Name DICOM files, or a folder with some.")
    return list(found.values())


def _walk(folder: Path) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        raise error

    for root, folders, names in os.walk(folder, onerror=fail):
        folders.sort()
        yield from filter(_looks_like_dicom, (Path(root, name) for name in sorted(names)))


def _looks_like_dicom(path: Path) -> bool:
    if not path.is_file() or path.name.upper() == "DICOMDIR" or path.name.startswith("._"):
        return False
    if path.suffix.lower() == ".dcm":
        return True
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"
