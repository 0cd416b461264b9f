"""The folders that the demo's sites get their images and labels from."""

import re
from dataclasses import dataclass
from pathlib import Path

from birads.errors import InputError, LimitError, NotFoundError
from dicom_bridge.folders import find_files
from ris_bridge.export import read_export

MAX_SITES = 16

_LAYOUT = (
    "Give --data a folder with one subfolder for each site, holding DICOM files and labels.csv."
)


@dataclass(frozen=True)
class Source:
    name: str
    files: list[Path]
    labels: Path


def find_sources(data: Path) -> list[Source]:
    """Check all that can be checked before anything starts."""
    if not data.is_dir():
        raise NotFoundError(f"There is no folder {data}.", _LAYOUT)
    folders = sorted(
        each for each in data.iterdir() if each.is_dir() and not each.name.startswith((".", "__"))
    )
    if not folders:
        raise InputError(f"{data} has no subfolder.", _LAYOUT)
    sources = [_source(folder) for folder in folders]
    if len(sources) > MAX_SITES:
        raise LimitError(
            f"{data} has more than {MAX_SITES} sites.", "Merge some, or leave some out."
        )
    if len({source.name for source in sources}) < len(sources):
        raise InputError(f"Two sites in {data} would get the same name.", "Rename one folder.")
    return sources


def _source(folder: Path) -> Source:
    labels = next((each for each in folder.iterdir() if each.name.lower() == "labels.csv"), None)
    if labels is None:
        raise InputError(f"{folder} has no labels.csv.", _LAYOUT)
    try:
        if not read_export(labels).labels:
            raise InputError("labels.csv holds no usable label.", "Give densities from a to d.")
        files = find_files([folder])
    except InputError as error:
        raise InputError(f"In {folder}: {error.problem}", error.remedy) from None
    name = re.sub(r"[^A-Za-z0-9._-]+", "-", folder.name).strip("._-")[:63]
    return Source(name or "site", files, labels)
