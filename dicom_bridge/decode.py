"""From encoded pixel data to stored values, with one pinned decoder for each syntax."""

from collections.abc import Callable
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.encaps import get_frame
from pydicom.pixels.utils import pixel_array

_CODECS: dict[str, Callable[[bytes], Any]] = {
    **dict.fromkeys(uid.JPEGTransferSyntaxes, imagecodecs.jpeg8_decode),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, imagecodecs.jpegls_decode),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, imagecodecs.jpeg2k_decode),
}


def decode(dataset: Dataset) -> NDArray[np.uint16]:
    """Return each pixel's stored bits, with the unused high bits cleared.

    A signed value stays in two's complement, which `render` interprets. So it does not matter
    whether the codec agrees with the header about the sign.
    """
    if not 1 <= dataset.BitsStored <= 16 or dataset.get("SamplesPerPixel", 1) != 1:
        raise ValueError("not a grey image of up to 16 bits")
    syntax = dataset.file_meta.TransferSyntaxUID
    if codec := _CODECS.get(syntax):
        frame = get_frame(dataset.PixelData, 0, number_of_frames=1)
        # JPEG decoders fill what is missing of a cut-off stream with grey, and say nothing.
        if b"\xff\xd9" not in frame[-64:]:
            raise ValueError("the stream has no end marker")
        pixels = codec(frame)
    else:
        plugin = "pydicom" if syntax == uid.RLELossless else ""
        pixels = pixel_array(dataset, raw=True, correct_unused_bits=False, decoding_plugin=plugin)
    if pixels.shape != (dataset.Rows, dataset.Columns):
        raise ValueError("the pixels do not have the size that the header states")
    stored: NDArray[np.uint16] = pixels.astype(np.uint16) & np.uint16(2**dataset.BitsStored - 1)
    return stored
