"""The tree of commands, and the entry point that turns exceptions into error messages."""

import getpass
import logging
import sqlite3
import sys
from typing import Annotated

import typer
import typer.core

from agent import logs
from agent.child_command import ParentPipe
from agent.cli import (
    audit,
    backfill,
    backup,
    bench,
    config,
    container,
    coordinator,
    demo,
    doctor,
    enroll,
    erase,
    import_,
    init,
    inspect,
    jobs,
    labels,
    leave,
    model,
    monitor,
    patients,
    peers,
    policy,
    predict,
    restore,
    results,
    rotate,
    serve,
    status,
    study_experiments,
    support_bundle,
    token,
    trace,
    user,
)
from birads.errors import DensaError
from runtime import processes

# If rich is installed, this release of typer escapes square brackets even in plain help.
typer.core.HAS_RICH = False

app = typer.Typer(
    name="densa",
    no_args_is_help=True,
    add_completion=False,
    suggest_commands=False,  # click already suggests one
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 100},
)
# Both are in the order of `densa --help`. A group's help is its module's docstring.
_COMMANDS = (
    demo,
    init,
    serve,
    import_,
    enroll,
    peers,
    rotate,
    leave,
    status,
    trace,
    backfill,
    predict,
    inspect,
    erase,
    doctor,
    support_bundle,
    backup,
    restore,
    bench,
)
_GROUPS = {
    "labels": labels,
    "results": results,
    "patients": patients,
    "model": model,
    "monitor": monitor,
    "policy": policy,
    "jobs": jobs,
    "audit": audit,
    "token": token,
    "user": user,
    "config": config,
    "container": container,
    "coordinator": coordinator,
    "study": study_experiments,
}
for module in _COMMANDS:
    app.add_typer(module.app)
for name, module in _GROUPS.items():
    app.add_typer(module.app, name=name, help=module.__doc__)


def _print_version(*, requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(f"densa {version('densa')}")
        raise typer.Exit


@app.callback()
def _densa(
    *,
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Federated BI-RADS breast density. Research software, not a cleared medical device."""


def main() -> None:
    processes.end_with_parent()
    logs.configure_logging(logging.WARNING)
    parent = ParentPipe.connect()
    try:
        app(prog_name="densa")
    except Exception as exception:
        error = _explain(exception)
        if parent:
            parent.send_error(error)
        sys.exit(1 if parent else f"Error: {error}")


def _explain(error: Exception) -> DensaError:
    """Give any exception a cause and a remedy, without patient data."""
    from store.database import explain_sqlite_error

    if isinstance(error, DensaError):
        return error
    if isinstance(error, OSError) and error.filename is None:
        return DensaError(
            f"{error.strerror or type(error).__name__}.", "Check the disk and the network."
        )
    if isinstance(error, OSError):
        return DensaError(
            f"{error.filename}: {error.strerror}.",
            f"Check the path and its permissions for the user {getpass.getuser()}.",
        )
    if isinstance(error, sqlite3.Error) and (explained := explain_sqlite_error(error)):
        return explained
    return DensaError(
        "Densa failed unexpectedly.", f"Please report this:\n{logs.redacted_traceback(error)}"
    )
