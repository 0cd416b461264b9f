"""Stream a request's DICOM files to disk."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import IO

from fastapi import Request

from agent.web.problems import MediaTypeError
from birads.errors import InputError, LimitError
from dicom_bridge.dicomweb.multipart import DICOM, RELATED, MultipartReader, parse_media_type

MAX_PARTS = 100

FORM = "multipart/form-data"

_SEND_AGAIN = "Send it again, as with `curl -F file=@image.dcm`."


async def save_files(request: Request, folder: Path, on_saved: Callable[[Path], None]) -> None:
    """Call ``on_saved`` with each file as soon as it is complete, while the next one arrives.

    The files are saved under numbers. The client's file names are never used.
    """
    media_type, parameters = parse_media_type(request.headers.get("content-type"))
    if media_type not in (DICOM, FORM, RELATED):
        raise MediaTypeError(
            "The body's Content-Type is not one that carries DICOM.",
            f"Send one file as {DICOM}, or several as {FORM} or {RELATED}.",
        )
    with closing(_FileWriter(folder, on_saved, is_form=media_type == FORM)) as parts:
        if media_type == DICOM:
            parts.begin_part(b"")
            async for chunk in request.stream():
                parts.write(chunk)
            parts.end_part()
        else:
            reader = MultipartReader(parameters.get("boundary", ""), parts, _SEND_AGAIN)
            async for chunk in request.stream():
                reader.write(chunk)
            reader.finish()
    if not parts.saved:
        raise InputError("The request holds no file.", _SEND_AGAIN)


class _FileWriter:
    def __init__(self, folder: Path, on_saved: Callable[[Path], None], *, is_form: bool) -> None:
        self.saved = 0
        self._folder = folder
        self._on_saved = on_saved
        self._is_form = is_form
        self._count = 0
        self._file: IO[bytes] | None = None

    def begin_part(self, header_values: bytes) -> None:
        self._count += 1
        if self._count > MAX_PARTS:
            raise LimitError(f"The request has more than {MAX_PARTS} parts.", "Send one study.")
        is_file = b"filename" in header_values or DICOM.encode() in header_values
        if is_file or not self._is_form:
            self._file = (self._folder / str(self.saved)).open("wb")

    def write(self, data: bytes | memoryview) -> None:
        if self._file:
            self._file.write(data)

    def end_part(self) -> None:
        if file := self._file:
            self.close()
            self.saved += 1
            self._on_saved(Path(file.name))

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()
