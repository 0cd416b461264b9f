"""A container's one volume.

The home is a folder within it, so that it belongs to whichever user the container runs as.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from agent.home import layout
from birads.errors import RefusedError
from store import lock


@dataclass(frozen=True)
class Volume:
    path: Path

    @property
    def home(self) -> Path:
        return self.path / "home"

    @property
    def temporary(self) -> Path:
        return self.path / "temporary"

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Keep other containers out, and delete the temporary files of the last one."""
        self._require_usable()
        busy = RefusedError(
            f"Another container is running on the volume {self.path}.",
            "Stop it first. Each site and each coordinator needs a volume of its own.",
        )
        with lock.exclusive(self.path / "container.lock", busy=busy):
            shutil.rmtree(self.temporary, ignore_errors=True)
            for folder in (self.temporary, self.path / "cache"):
                folder.mkdir(mode=0o700, exist_ok=True)
            yield

    def _require_usable(self) -> None:
        user = os.geteuid()
        remedy = f"Mount a volume there for writing, and run `chown -R {user}` on its folder."
        if not os.access(self.path, os.W_OK | os.X_OK):
            raise RefusedError(f"The user {user} cannot write to {self.path}.", remedy)
        if self.home.exists() and (owner := self.home.stat().st_uid) != user:
            raise RefusedError(
                f"{self.home} belongs to the user {owner}, and the container runs as {user}.",
                f"Run it as {owner}, or run `chown -R {user}` on the volume's folder.",
            )
        if (self.path / layout.DATABASE).exists():
            raise RefusedError(
                f"{self.path} is itself a Densa home, and is untouched.",
                f"Move its content to {self.home}.",
            )
        layout.require_no_pending_restore(self.home)
