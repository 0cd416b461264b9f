"""Split a multipart body into its parts as it arrives."""

from typing import Protocol

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from birads.errors import InputError, LimitError

DICOM = "application/dicom"
RELATED = "multipart/related"

_MAX_BOUNDARY_BYTES = 200
_MAX_BYTES_OUTSIDE_PARTS = 16 << 20


class PartWriter(Protocol):
    """A part that is cut off gets no `end_part`."""

    def begin_part(self, header_values: bytes) -> None: ...
    def write(self, data: bytes | memoryview) -> None: ...
    def end_part(self) -> None: ...


def parse_media_type(header: str | None) -> tuple[str, dict[str, str]]:
    """Return the type in lower case, and its parameters."""
    kind, parameters = parse_options_header(header)
    return kind.decode("latin-1").strip().lower(), {
        name.decode("latin-1").lower(): value.decode("latin-1")
        for name, value in parameters.items()
    }


class MultipartReader:
    """Raises InputError, with ``remedy``, for a body that is not well formed."""

    def __init__(self, boundary: str, parts: PartWriter, remedy: str) -> None:
        if not 0 < len(boundary) <= _MAX_BOUNDARY_BYTES:
            raise InputError("The Content-Type names no usable boundary.", remedy)
        self._parts = parts
        self._remedy = remedy
        self._header_values = b""
        self._outside_parts = 0
        self._has_ended = False
        self._parser = MultipartParser(
            boundary,
            {
                "on_header_value": self._on_header_value,
                "on_headers_finished": self._on_headers_finished,
                "on_part_data": self._on_part_data,
                "on_part_end": parts.end_part,
                "on_end": self._on_end,
            },
        )

    def write(self, chunk: bytes) -> None:
        self._outside_parts += len(chunk)
        try:
            self._parser.write(chunk)
        except FormParserError:
            raise InputError("The multipart body is malformed.", self._remedy) from None
        if self._outside_parts > _MAX_BYTES_OUTSIDE_PARTS:
            size = _MAX_BYTES_OUTSIDE_PARTS >> 20
            raise LimitError(f"More than {size} MB of the body are in no part.", self._remedy)

    def finish(self) -> None:
        """Without this check, a body that was cut off would pass for one with fewer parts."""
        if not self._has_ended:
            raise InputError("The multipart body lacks its closing boundary.", self._remedy)

    def _on_header_value(self, data: bytes, start: int, end: int) -> None:
        self._header_values += data[start:end].lower()

    def _on_headers_finished(self) -> None:
        values, self._header_values = self._header_values, b""
        self._parts.begin_part(values)

    def _on_part_data(self, data: bytes, start: int, end: int) -> None:
        self._outside_parts -= end - start
        self._parts.write(memoryview(data)[start:end])

    def _on_end(self) -> None:
        self._has_ended = True
