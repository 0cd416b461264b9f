"""Render stored values as the picture that a radiologist sees (PS3.3 C.11, PS3.4 N.2).

The whole pipeline is computed once for each possible stored value, and applied as one table.
"""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom.dataset import Dataset

from birads.breast_mask import Picture
from dicom_bridge.attributes import get_code_string, get_items, get_number, get_numbers, get_texts
from dicom_bridge.decoding.pixel_data import decode_pixels
from dicom_bridge.functional_groups import first_frame_items

MAX_LENGTH = 1024
_NEARLY_BLACK = 0.02
_OBLIQUE_COSINE = 0.2

Floats = NDArray[np.float64]


def render(dataset: Dataset) -> tuple[Picture, str]:
    """Return the picture, at most MAX_LENGTH pixels long, and the name of the VOI applied."""
    photometric = get_code_string(dataset, "PhotometricInterpretation")
    if photometric not in ("MONOCHROME1", "MONOCHROME2"):
        raise ValueError("not a grey image")
    values = _stored_values(dataset)
    padding = _padding(dataset, values)
    levels = _apply_modality_lut(
        _frame_attributes(dataset, "PixelValueTransformationSequence"), values
    )
    windowed = _apply_voi_lut(_frame_attributes(dataset, "FrameVOILUTSequence"), levels)
    black = 1 if photometric == "MONOCHROME1" else 0
    # A reduced decoding averages stored values. That would blur bright padding into the picture,
    # and move the extremes that a picture without a VOI is scaled by.
    can_average = (
        windowed is not None
        and values.min() == 0
        and bool((abs(windowed[0][padding] - black) < _NEARLY_BLACK).all())
    )
    stored = decode_pixels(dataset, _halvings(dataset.Rows, dataset.Columns) if can_average else 0)
    p_values, voi = windowed or (_full_range(levels, stored, padding), "none")
    # Presentation LUT Shape INVERSE states the same inversion again, so it is not applied.
    p_values = abs(p_values - black)
    p_values[padding] = 0
    # Repeated over all 16 bits, the table also masks the unused high ones.
    table = np.resize(np.rint(p_values * 65535).astype(np.uint16), 1 << 16)
    picture = np.asarray(cv2.LUT(stored, table), np.uint16)
    return _orient_upright(dataset, _shrink(picture, dataset.Rows, dataset.Columns)), voi


def _frame_attributes(dataset: Dataset, macro: str) -> Dataset:
    """A synthetic view in the tomosynthesis class keeps its transforms in functional groups."""
    return next(iter(first_frame_items(dataset, macro)), dataset)


def _stored_values(dataset: Dataset) -> Floats:
    """Return the pixel value that each pattern of the stored bits represents."""
    values = np.arange(2**dataset.BitsStored, dtype=np.float64)
    if dataset.get("PixelRepresentation") == 1:
        values[len(values) // 2 :] -= len(values)
    return values


def _padding(dataset: Dataset, values: Floats) -> NDArray[np.bool_]:
    limits = get_numbers(dataset, "PixelPaddingValue")
    if not limits:
        return np.zeros(len(values), np.bool_)
    limits += get_numbers(dataset, "PixelPaddingRangeLimit")
    if values.min() < 0:
        limits = [_signed(end) for end in limits]
    return (values >= min(limits)) & (values <= max(limits))


def _apply_modality_lut(dataset: Dataset, values: Floats) -> Floats:
    for table in get_items(dataset, "ModalityLUTSequence"):
        return _apply_lut(table, values)[0]
    slope = get_number(dataset, "RescaleSlope", 1) or 1
    return values * slope + get_number(dataset, "RescaleIntercept", 0)


def _apply_voi_lut(dataset: Dataset, levels: Floats) -> tuple[Floats, str] | None:
    """Apply the table if there is one, else the window, never both. The output is 0 to 1."""
    if tables := get_items(dataset, "VOILUTSequence"):
        explanations = [get_code_string(each, "LUTExplanation") for each in tables]
        table = tables[_default_voi_index(explanations, len(tables))]
        output, white = _apply_lut(table, levels)
        return output / white, "table"
    windows = list(
        zip(get_numbers(dataset, "WindowCenter"), get_numbers(dataset, "WindowWidth"), strict=False)
    )
    if not windows:
        return None
    explanations = get_texts(dataset, "WindowCenterWidthExplanation")
    center, width = windows[_default_voi_index(explanations, len(windows))]
    function = get_code_string(dataset, "VOILUTFunction") or "LINEAR"
    if function == "SIGMOID" and width > 0:
        return 0.5 + 0.5 * np.tanh(2 * (levels - center) / width), "sigmoid"
    if function == "LINEAR_EXACT" and width > 0:
        return np.clip((levels - center) / width + 0.5, 0, 1), "linear_exact"
    if function == "LINEAR" and width > 1:
        return np.clip((levels - center + 0.5) / (width - 1) + 0.5, 0, 1), "linear"
    return None


def _default_voi_index(explanations: list[str], count: int) -> int:
    """Choose the VOI called NORMAL, or else the first."""
    names = [explanation.upper() for explanation in explanations[:count]]
    return names.index("NORMAL") if "NORMAL" in names else 0


def _apply_lut(table: Dataset, inputs: Floats) -> tuple[Floats, int]:
    """Apply a LUT, clamped at both ends, and return the output with the value of white."""
    count, first, bits = (int(value) for value in table.LUTDescriptor)
    count = count % 65536 or 65536
    data = table.LUTData
    if isinstance(data, bytes):
        is_big_endian = table.original_encoding[1] is False and table["LUTData"].VR != "UN"
        word = ">u2" if is_big_endian else "<u2"
        data = np.frombuffer(data, "u1" if len(data) < 2 * count else word)
    entries = np.atleast_1d(np.asarray(data, np.int64))[:count] % 65536
    if len(entries) < count:
        raise ValueError("the LUT is shorter than its descriptor says")
    start = _signed(first) if inputs.min() < 0 else first % 65536
    output = entries[np.clip(np.rint(inputs) - start, 0, count - 1).astype(np.intp)]
    return output.astype(np.float64), 2 ** max(bits, int(entries.max()).bit_length(), 1) - 1


def _signed(value: float) -> float:
    """Read as signed a 16-bit number that Implicit VR may have delivered as unsigned."""
    return value - 65536 if value >= 32768 else value


def _full_range(levels: Floats, stored: NDArray[np.uint16], padding: NDArray[np.bool_]) -> Floats:
    """With no usable VOI, spread the values that occur between black and white."""
    occurs = np.zeros(len(levels), np.bool_)
    occurs[stored & (len(levels) - 1)] = True
    present = levels[occurs & ~padding]
    if not present.size:
        return np.zeros_like(levels)
    scaled: Floats = np.clip((levels - present.min()) / (np.ptp(present) or 1), 0, 1)
    return scaled


def _halvings(*shape: int) -> int:
    """Return how often an image can be halved and still be at least MAX_LENGTH long."""
    return max((max(shape) // MAX_LENGTH).bit_length() - 1, 0)


def _shrink(picture: Picture, *full_shape: int) -> Picture:
    """Downscale to a size computed from ``full_shape``, however small the decoded image is."""
    scale = MAX_LENGTH / max(full_shape)
    if scale >= 1:
        return picture
    height, width = (max(round(side * scale), 1) for side in full_shape)
    if min(height, width) > 1:
        for _ in range(_halvings(*picture.shape)):
            picture = _resize(picture, None, fx=0.5, fy=0.5)  # five times as fast as other factors
    return _resize(picture, (width, height))


def _resize(picture: Picture, size: tuple[int, int] | None, **factors: Any) -> Picture:
    return np.asarray(cv2.resize(picture, size, interpolation=cv2.INTER_AREA, **factors), np.uint16)


def _orient_upright(dataset: Dataset, picture: Picture) -> Picture:
    """Put the chest wall at one side and the head at the top, as a hanging protocol does."""
    directions = _patient_directions(dataset)
    if len(directions) != 2:
        return picture
    rightward, downward = directions
    if downward in ("A", "P"):
        picture, downward = picture.T, rightward
    return np.ascontiguousarray(picture[::-1] if downward == "H" else picture)


def _patient_directions(dataset: Dataset) -> list[str]:
    """Return the letters of the patient's directions along a row and down a column."""
    for item in (*first_frame_items(dataset, "PatientOrientationInFrameSequence"), dataset):
        if any(stated := get_texts(item, "PatientOrientation")):
            return [each[:1].upper() for each in stated]
    for item in first_frame_items(dataset, "PlaneOrientationSequence"):
        if len(cosines := get_numbers(item, "ImageOrientationPatient")) == 6:
            return [_direction_letter(*cosines[:3]), _direction_letter(*cosines[3:])]
    return []


def _direction_letter(left: float, posterior: float, head: float) -> str:
    """Name a direction (PS3.3 C.7.6.2.1.1). An oblique one counts as head or foot."""
    if abs(posterior) > max(abs(left), abs(head)):
        return "P" if posterior > 0 else "A"
    if abs(head) > _OBLIQUE_COSINE:
        return "H" if head > 0 else "F"
    return "L" if left > 0 else "R"
