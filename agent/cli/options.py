"""The options that many commands share, and opening the home directory that they name."""

import getpass
import os
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent.child_command import USER_VARIABLE

if TYPE_CHECKING:
    from agent.home.coordinator import CoordinatorHome
    from agent.home.site import Site

HomeOption = Annotated[
    Path,
    typer.Option(
        envvar="DENSA_HOME", metavar="DIR", help="The home directory, with settings and data."
    ),
]
OptionalHomeOption = Annotated[
    Path | None, typer.Option(envvar="DENSA_HOME", metavar="DIR", help="A site's home directory.")
]
ModelId = Annotated[str | None, typer.Argument(metavar="[ID]", help="Default: the newest model.")]
ServingId = Annotated[
    str | None,
    typer.Argument(metavar="[ID]", help="Default: the serving model, or else the newest."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
JobName = Annotated[str, typer.Argument(metavar="JOB", help="A TOML file or a preset's name.")]
ReportOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Also write an HTML report.")
]
DecidedByOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Who decided, for the audit log. Default: you.")
]


def parse_day(text: str) -> date:
    """Without dashes a date needs all eight digits, since 2026111 could be in two months."""
    try:
        return datetime.strptime(
            text, "%Y%m%d" if text.isdigit() and len(text) == 8 else "%Y-%m-%d"
        ).date()
    except ValueError:
        raise typer.BadParameter("That is no date. Write it as 2024-01-31 or 20240131.") from None


def current_user() -> str:
    """The name of the user who runs the command, for the audit log."""
    return os.environ.get(USER_VARIABLE) or os.environ.get("SUDO_USER") or getpass.getuser()


def decided_by(by: str | None) -> str:
    return f"{by[:128]} (entered by {current_user()})" if by else current_user()


def open_home(home: Path) -> "Site | CoordinatorHome":
    from agent.home.site_or_coordinator import open_site_or_coordinator

    return open_site_or_coordinator(home)


def open_site(home: Path) -> "Site":
    from agent.home.site import Site

    return Site(home)


def open_coordinator(home: Path) -> "CoordinatorHome":
    from agent.home.coordinator import CoordinatorHome

    return CoordinatorHome(home)
