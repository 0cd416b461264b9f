"""The commands that the container image runs."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from agent.cli.config import change_settings
from agent.cli.options import HomeOption
from agent.terminal import say
from runtime import processes

app = typer.Typer(no_args_is_help=True)


@app.command()
def start(
    volume: Annotated[
        Path, typer.Option(metavar="DIR", help="The volume. The home is its folder `home`.")
    ] = Path("/var/lib/densa"),
    settings: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder with densa.toml or coordinator.toml.")
    ] = Path("/etc/densa"),
) -> None:
    """Set up the home from the mounted settings, and run its daemon until SIGTERM."""
    from agent.container import certificate
    from agent.container.mounted_settings import apply_mounted_settings
    from agent.container.supervisor import supervise
    from agent.container.volume import Volume
    from agent.home.site_or_coordinator import is_coordinator

    os.umask(0o077)
    processes.disable_core_dumps()
    mounted = Volume(volume.absolute())
    with mounted.claim():
        change = partial(change_settings, mounted.home, by="mounted settings")
        apply_mounted_settings(settings, mounted.home, change)
        certificate.issue_if_due(mounted.home)
        supervise(mounted, ["coordinator", "serve"] if is_coordinator(mounted.home) else ["serve"])


@app.command()
def health(home: HomeOption) -> None:
    """Succeed if the daemon runs, has opened its ports and has no fault."""
    from agent.container.health import require_healthy

    require_healthy(home)
    say("The daemon is healthy.")
