"""Rendered pictures, as 16-bit PNG files named by a keyed hash of their content."""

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

    def __init__(self, folder: Path, scratch: Path) -> None:
        self._folder = folder
        self._scratch = scratch
        folder.mkdir(mode=0o700, exist_ok=True)

    def save(self, name: str, picture: "Picture") -> int:
        """Return the file's size. Work that a crash repeats writes the same file again."""
        import imagecodecs

        folder = self._path(name).parent
        if not folder.exists():
            folder.mkdir(exist_ok=True)
            files.sync(self._folder)
        # As small as with a search for the best filter, and three times as fast.
        fast = {"filter": imagecodecs.PNG.FILTER.SUB, "strategy": imagecodecs.PNG.STRATEGY.RLE}
        content = bytes(imagecodecs.png_encode(picture, level=1, **fast))
        files.write(self._path(name), content, self._scratch)
        return len(content)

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
