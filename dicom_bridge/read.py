"""Read one file: header, screening, pixels. It runs in a process of `decoding.pool`."""

import mmap
import traceback
from dataclasses import replace
from pathlib import Path

import pydicom
from pydicom.tag import BaseTag, Tag

from birads.decoded_image import RENDER_VERSION, DecodedImage
from birads.plausibility import find_breast
from birads.reasons import Reason
from birads.screening import DEFAULT_ELIGIBILITY, EligibilitySettings
from birads.transient_faults import NO_MEMORY, transient_cause
from dicom_bridge import render
from dicom_bridge.attributes import get_number
from dicom_bridge.decoding.pixel_data import is_lossy
from dicom_bridge.film import trim_film
from dicom_bridge.header import read_header
from dicom_bridge.identity import read_age, read_patient_study_attributes
from dicom_bridge.partial_read import read_partial_dataset, transfer_syntax_of
from dicom_bridge.screening import ineligibility_reason

MAX_PIXELS = 100_000_000

# More memory than a valid file needs: for its header, and for each pixel.
_BASE_BYTES, _PIXEL_BYTES = 64 << 20, 16

# Private blobs and pixels follow, so an object that is set aside is never loaded. Nor are the
# groups of a volume's many frames.
_SHARED_GROUPS = Tag("SharedFunctionalGroupsSequence")
_PER_FRAME_GROUPS = Tag("PerFrameFunctionalGroupsSequence")
_STUDY_UID = Tag("StudyInstanceUID")
_MISSING_ATTRIBUTE_REASONS = (Reason.IMPLANT, Reason.NON_STANDARD_VIEW, Reason.UNKNOWN_LATERALITY)


def read_and_check_header(
    path: Path, screening: EligibilitySettings = DEFAULT_ELIGIBILITY
) -> DecodedImage:
    """Read and screen the header, without the pixel data.

    If the file ends inside its header, its last value may be truncated, and an attribute that is
    missing is put down to the damage.
    """
    last_tag, header_end = Tag(0), _SHARED_GROUPS

    def is_after_header(tag: BaseTag) -> bool:
        nonlocal last_tag
        last_tag = tag
        return bool(tag > header_end)

    try:
        with path.open("rb") as file:
            dataset = read_partial_dataset(file, is_after_header)
            if last_tag == _PER_FRAME_GROUPS and get_number(dataset, "NumberOfFrames", 1) <= 1:
                header_end = _PER_FRAME_GROUPS
                file.seek(0)
                dataset = read_partial_dataset(file, is_after_header)
            header = read_header(dataset, last_tag.group)
            identity = read_patient_study_attributes(dataset)
            syntax = transfer_syntax_of(dataset)[:64]
            age = read_age(dataset)
    except Exception as error:  # pydicom raises many types on damaged input
        return DecodedImage(
            reason=Reason.READ_FAULT if _is_host_fault(error, pixels=0) else Reason.UNREADABLE
        )
    if header is None or last_tag == _STUDY_UID:
        return DecodedImage(reason=Reason.MISSING_UID)
    reason = ineligibility_reason(header, screening)
    if last_tag <= header_end and reason in _MISSING_ATTRIBUTE_REASONS:
        reason = Reason.UNDECODABLE
    return DecodedImage(header, reason=reason, identity=identity, syntax=syntax, age=age)


def read_pixels(
    path: Path, header_only: DecodedImage, *, always_render: bool = False
) -> DecodedImage:
    """Add the rendered picture. An image that is set aside gets one only with ``always_render``."""
    header, reason = header_only.header, header_only.reason
    if header is None or (reason and not always_render):
        return header_only
    acquisition = header.acquisition
    pixels = acquisition.rows * acquisition.columns * max(acquisition.frames, 1)
    if pixels > MAX_PIXELS:
        return replace(header_only, reason=reason or Reason.TOO_LARGE)
    try:
        dataset = pydicom.dcmread(path, force=True)
        picture, voi = render.render(dataset)
        if acquisition.detector == "film" and not reason:
            picture = trim_film(picture)
        if is_lossy(dataset):
            lossy = acquisition.model_copy(update={"lossy": True})
            header = header.model_copy(update={"acquisition": lossy})
    except Exception as error:  # pydicom and the codecs raise many types on damaged input
        if _is_host_fault(error, pixels):
            return header_only if reason else DecodedImage(reason=Reason.READ_FAULT)
        cause = Reason.DECODER_FAILED if isinstance(error, MemoryError) else Reason.UNDECODABLE
        return replace(header_only, reason=reason or cause)
    image = replace(
        header_only, header=header, picture=picture, voi=voi, render_version=RENDER_VERSION
    )
    found = reason or find_breast(picture)
    return replace(image, reason=found) if isinstance(found, Reason) else replace(image, mask=found)


def decode_file(
    path: Path, *, always_render: bool = False, screening: EligibilitySettings = DEFAULT_ELIGIBILITY
) -> DecodedImage:
    return read_pixels(path, read_and_check_header(path, screening), always_render=always_render)


def _is_host_fault(error: Exception, pixels: int) -> bool:
    """Whether a valid file could have failed too.

    The codecs raise the same errors for a lack of memory as for damage, and a damaged length can
    ask for more memory than any host has. So this checks that a valid file would have fitted.
    """
    if isinstance(error, ImportError):
        return True
    if transient_cause(error) not in (None, NO_MEMORY):
        return True
    traceback.clear_frames(error.__traceback__)  # frees the data that the frames refer to
    try:
        mmap.mmap(-1, _BASE_BYTES + _PIXEL_BYTES * max(pixels, 0), mmap.MAP_PRIVATE).close()
    except OSError:
        return True
    return False
