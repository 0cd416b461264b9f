"""Stream a form's one file to disk, once the form's token, which precedes it, is checked."""

from collections.abc import Callable
from typing import IO

from fastapi import Request
from python_multipart import MultipartParser
from python_multipart.exceptions import MultipartParseError
from python_multipart.multipart import parse_options_header

from agent.terminal import printable_text
from agent.web.request_limits import DEFAULT_BYTES
from birads.errors import InputError, LimitError

_MAX_TEXT_BYTES = 4096


async def receive_file(
    request: Request, file: IO[bytes], check_token: Callable[[str], object], max_mb: int
) -> str:
    """Write the file's content, and return the name that the browser gives it."""
    too_large = LimitError(
        f"The file is larger than {max_mb} MB. Nothing was kept.",
        "Export a shorter period, or leave out the columns that Densa does not need.",
    )
    if int(request.headers.get("content-length", 0)) > (max_mb << 20) + DEFAULT_BYTES:
        raise too_large
    boundary = parse_options_header(request.headers.get("content-type"))[1].get(b"boundary", b"")
    if not 0 < len(boundary) <= 200:
        check_token("")  # it is no file form, so it has no token
    form = _FileForm(file, check_token)
    parser = MultipartParser(
        boundary,
        {
            "on_header_value": form.on_text,
            "on_header_end": form.on_header_end,
            "on_part_data": form.on_part_data,
            "on_part_end": form.on_part_end,
            "on_end": form.on_end,
        },
    )
    try:
        async for chunk in request.stream():
            parser.write(chunk)
            if file.tell() > max_mb << 20:
                raise too_large
    except MultipartParseError:
        raise _incomplete_error() from None
    if not form.is_whole:
        raise _incomplete_error()
    if not file.tell():
        raise InputError("No file was chosen, or it is empty.", "Choose the file again.")
    return printable_text(form.file_name)


def _incomplete_error() -> InputError:
    return InputError("The upload did not arrive whole.", "Choose the file, and send it again.")


class _FileForm:
    def __init__(self, file: IO[bytes], check_token: Callable[[str], object]) -> None:
        self.file_name = ""
        self.is_whole = False
        self._file = file
        self._check_token = check_token
        self._text = b""
        self._parts_read = 0

    def on_text(self, data: bytes, start: int, end: int) -> None:
        self._text += data[start:end]
        if len(self._text) > _MAX_TEXT_BYTES:
            raise _incomplete_error()

    def on_header_end(self) -> None:
        if name := parse_options_header(self._text)[1].get(b"filename"):
            self.file_name = name.decode(errors="replace")
        self._text = b""

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        if self._parts_read == 0:
            self.on_text(data, start, end)
        else:
            self._file.write(memoryview(data)[start:end])

    def on_part_end(self) -> None:
        if self._parts_read == 0:
            self._check_token(self._text.decode(errors="replace"))
        self._text = b""
        self._parts_read += 1
        if self._parts_read > 2:
            raise _incomplete_error()

    def on_end(self) -> None:
        self.is_whole = self._parts_read == 2
