"""Read and change a settings file. A change keeps comments, and is checked before it is saved."""

import logging
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import ValidationError

from agent.home.settings.takes_effect import HomeSettings
from birads.errors import DensaError, InputError, LimitError, describe_validation_error
from birads.suggestions import suggest_key
from store import files

log = logging.getLogger(__name__)

FORMAT = 1
MAX_BYTES = 256 << 10

Settings = TypeVar("Settings", bound=HomeSettings)


def flattened(values: Mapping[str, Any]) -> dict[str, Any]:
    """Replace each table by its keys, named as in ``dicom.port``."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        if isinstance(value, dict) and "." not in name:
            flat |= {f"{name}.{key}": each for key, each in value.items()}
        else:
            flat[name] = value
    return flat


class SettingsFile(Generic[Settings]):
    def __init__(self, path: Path, kind: type[Settings]) -> None:
        self.path = path
        self._kind = kind
        self._last: tuple[tuple[int, int], Settings] | None = None
        self._valid_text = ""
        self._fault: DensaError | None = None

    def load(self) -> Settings:
        """Read the file. Unlike `current`, raise InputError while it is invalid."""
        return self._parse(self._read())

    def current(self) -> Settings:
        """Follow the file's changes. While it is invalid or unreadable, the last settings apply."""
        with suppress(FileNotFoundError):  # an editor may be replacing it
            status = self.path.stat()
            stamp = status.st_ino, status.st_ctime_ns  # chown and chmod change it too
            if self._last is None:
                self._last = stamp, self._follow()
            elif self._last[0] != stamp:
                try:
                    self._last = stamp, self._follow()
                except (InputError, PermissionError) as error:
                    self._fault = error if isinstance(error, InputError) else self._unreadable()
                    log.error("%s Until then, the earlier settings apply.", self._fault)
                    self._last = stamp, self._last[1]
        return self._last[1] if self._last else self.load()

    def stated(self) -> dict[str, Any]:
        """The values that the file itself has, unchecked, and named as in ``dicom.port``."""
        return flattened(self._toml(self._read()))

    def fault(self) -> DensaError | None:
        """Return what is wrong with the file, if `current` gives earlier settings in its place."""
        self.current()
        return self._fault

    def earlier_text(self) -> str | None:
        """While the file has a fault, return its last valid content."""
        return self._valid_text if self.fault() else None

    def fall_back_on(self, earlier_text: str) -> None:
        """Have `current` use this content while the file is invalid, as the running daemon does."""
        self._valid_text, self._last = earlier_text, ((0, 0), self._parse(earlier_text))

    def _follow(self) -> Settings:
        text = self._read()
        settings = self._parse(text)
        self._valid_text, self._fault = text, None
        return settings

    def _unreadable(self) -> DensaError:
        return DensaError(f"{self.path} cannot be read.", "Give it back to the home's owner.")

    def changed(self, changes: Mapping[str, Any]) -> bytes:
        """Return the file's content with these values, named as in ``dicom.port``. None unsets."""
        import tomlkit

        if self.path.exists():
            text = self._read()
            self._toml(text)  # raises InputError for a syntax error
        else:
            text = f"format = {FORMAT}\n"
        document = tomlkit.parse(text)
        for name, value in changes.items():
            section, _, key = name.rpartition(".")
            table = document.setdefault(section, tomlkit.table()) if section else document
            if not key or not isinstance(table, dict):
                raise InputError(f"{name} is not a setting.", "See `densa config show`.")
            if value is None:
                table.pop(key, None)
            else:
                table[key] = value
        text = tomlkit.dumps(document)
        self._parse(text)
        return text.encode()

    def change(self, changes: Mapping[str, Any]) -> None:
        files.write(self.path, self.changed(changes))

    def _read(self) -> str:
        if self.path.stat().st_size > MAX_BYTES:
            raise LimitError(f"{self.path} is larger than {MAX_BYTES >> 10} kB.", "Shorten it.")
        try:
            return self.path.read_text("utf-8-sig")
        except UnicodeError:
            raise InputError(f"{self.path} is not UTF-8 text.", "Save it as UTF-8.") from None

    def _toml(self, text: str) -> dict[str, Any]:
        try:
            return tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{self.path} is not TOML ({error}).", "Correct it.") from None

    def _parse(self, text: str) -> Settings:
        keys = self._toml(text)
        if isinstance(stated := keys.get("format"), int) and stated > FORMAT:
            raise InputError(
                f"{self.path} was written by a newer Densa, and is untouched.", "Upgrade Densa."
            )
        try:
            return self._kind.model_validate(keys)
        except ValidationError as error:
            raise InputError(
                f"A setting for {self.path} is invalid ({describe_validation_error(error)}).",
                (suggest_key(error, self._kind) or "Correct it. ")
                + "docs/reference/settings.md lists the settings.",
            ) from None


class EffectiveSettings(Generic[Settings]):
    """Follows a settings file, except that restart-only settings keep their first values."""

    def __init__(self, file: SettingsFile[Settings]) -> None:
        self._file = file
        self._at_start = file.current()
        self._last = self._at_start, self._at_start

    def get(self) -> Settings:
        in_file, effective = self._last
        if (current := self._file.current()) is not in_file:
            effective = current.with_start_values(self._at_start)
            self._last = current, effective
        return effective
