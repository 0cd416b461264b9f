"""What a site knows of its federation once it has enrolled."""

from pathlib import Path
from typing import Literal

from birads.errors import InputError
from birads.value import Value
from enrollment.names import Address, Name
from store import files

_FILE = "membership.json"


class Membership(Value):
    """``key_file`` names the site's private key, in the same folder."""

    format: Literal[1] = 1
    site: Name
    address: Address
    authority: str
    bundle_key: str
    key_file: Name

    def save(self, folder: Path) -> None:
        files.write(folder / _FILE, self.model_dump_json(indent=2).encode())

    @classmethod
    def load(cls, folder: Path) -> "Membership | None":
        try:
            return cls.model_validate_json((folder / _FILE).read_bytes())
        except FileNotFoundError:
            return None
        except ValueError:
            raise InputError(
                f"{folder / _FILE} is damaged, or comes from a newer Densa.",
                "Restore it from a copy, or delete it and enrol again.",
            ) from None
