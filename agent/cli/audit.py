"""The site's log of all that was sent, and of every step in a model's life."""

import json

import typer

from agent.cli.options import Home, Json, open_site
from agent.terminal import print_json, print_table, say
from birads.errors import DensaError

app = typer.Typer(no_args_is_help=True)


@app.command("list")
def list_(home: Home, as_json: Json = False) -> None:
    """Print the entries, oldest first."""
    entries = open_site(home).audit.entries()
    if as_json:
        print_json(entries)
    else:
        rows = ((each["at"], each["event"], json.dumps(each["details"])) for each in entries)
        print_table(("Time", "Event", "Details"), rows)


@app.command()
def verify(home: Home) -> None:
    """Check that each entry follows from those before it."""
    broken = open_site(home).audit.first_break()
    if broken is not None:
        raise DensaError(
            f"The audit log was changed at or just before entry {broken}.",
            "Compare it with a copy of the home.",
        )
    say("The audit log's chain is whole.")
