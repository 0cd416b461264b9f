"""Read one file: header, screening, pixels. It runs in a decoder process; see `decoders`."""

from pathlib import Path

import pydicom
from pydicom.dataset import Dataset

from birads.header import Header
from birads.plausibility import implausibility
from birads.reading import Reading
from birads.reasons import Reason
from dicom_bridge import render
from dicom_bridge.decode import decode
from dicom_bridge.header import read_header
from dicom_bridge.screening import screen

MAX_PIXELS = 100_000_000

# Larger values stay on disk until used, so an object that is set aside is never loaded whole.
_DEFER_BYTES = 1 << 20


def open_file(path: Path) -> tuple[Dataset, Header] | Reason:
    try:
        dataset = pydicom.dcmread(path, defer_size=_DEFER_BYTES)
        header = read_header(dataset)
    except Exception:  # pydicom raises many types on damaged input
        return Reason.UNREADABLE
    return (dataset, header) if header else Reason.MISSING_UID


def read_pixels(dataset: Dataset, header: Header, always_render: bool = False) -> Reading:
    """Screen and render. An image that is set aside gets a picture only with ``always_render``."""
    acquisition = header.acquisition
    reason = screen(acquisition)
    if reason and not always_render:
        return Reading(header, reason=reason)
    if acquisition.rows * acquisition.columns * acquisition.frames > MAX_PIXELS:
        return Reading(header, reason=reason or Reason.TOO_LARGE)
    try:
        picture, voi = render.render(dataset, decode(dataset))
    except MemoryError:
        return Reading(header, reason=reason or Reason.DECODER_FAILED)
    except Exception:  # and so do the codecs
        return Reading(header, reason=reason or Reason.UNDECODABLE)
    return Reading(header, picture, reason or implausibility(picture), voi, render.VERSION)


def read_file(path: Path, always_render: bool = False) -> Reading:
    opened = open_file(path)
    if isinstance(opened, Reason):
        return Reading(reason=opened)
    return read_pixels(*opened, always_render)
