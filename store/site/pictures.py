"""Rendered pictures, as 16-bit PNG files with random names."""

import secrets
from pathlib import Path
from typing import TYPE_CHECKING

from birads.errors import DensaError
from store import files

if TYPE_CHECKING:
    from birads.breast import Picture


class DamagedPictureError(DensaError):
    """A stored picture is missing or cannot be decoded."""


class Pictures:
    """The codec is imported on use, since commands that only report never need it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(mode=0o700, exist_ok=True)

    def save(self, picture: "Picture") -> str:
        import imagecodecs

        name = secrets.token_hex(16)
        folder = self._path(name).parent
        if not folder.exists():
            folder.mkdir(exist_ok=True)
            files.sync(self._folder)
        files.write(self._path(name), bytes(imagecodecs.png_encode(picture, level=1)))
        return name

    def load(self, name: str) -> "Picture":
        import imagecodecs

        try:
            picture: Picture = imagecodecs.png_decode(self._path(name).read_bytes())
        except (OSError, ValueError, RuntimeError):
            raise DamagedPictureError(
                f"The stored picture {name} cannot be read.", "Send its study again."
            ) from None
        return picture

    def is_intact(self, name: str) -> bool:
        try:
            self.load(name)
        except DamagedPictureError:
            return False
        return True

    def delete(self, name: str) -> None:
        self._path(name).unlink(missing_ok=True)

    def _path(self, name: str) -> Path:
        return self._folder / name[:2] / f"{name}.png"
