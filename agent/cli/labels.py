"""Radiologists' categories, for training and validation."""

from pathlib import Path
from typing import Annotated

import typer

from agent.cli.options import Home, Json, open_site
from agent.terminal import print_json, say

app = typer.Typer(no_args_is_help=True)

_REJECTIONS_SHOWN = 50


@app.command("import")
def import_(
    file: Annotated[Path, typer.Argument(help="CSV with accession_number and density.")],
    home: Home,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Store nothing.")] = False,
    encoding: Annotated[str, typer.Option(metavar="NAME", help="Such as cp1252.")] = "utf-8-sig",
    as_json: Json = False,
) -> None:
    """Import densities by accession number, before or after their images."""
    from birads.errors import InputError
    from ris_bridge.export import read_export

    site, export = open_site(home), read_export(file, encoding)
    added = 0 if dry_run else site.labels.add_export(export.labels)
    if as_json:
        print_json(export)
    else:
        for rejection in export.rejected[:_REJECTIONS_SHOWN]:
            say(f"Row {rejection.row}: {rejection.reason}")
        if len(export.rejected) > _REJECTIONS_SHOWN:
            say("More rows were rejected. --json lists them all.")
        stored = "Nothing was stored." if dry_run else f"{added} were new or changed."
        say(f"Read {len(export.labels)} labels and rejected {len(export.rejected)} rows. {stored}")
    if not export.labels:
        raise InputError(f"{file} holds no usable label.", "Give each row a density from a to d.")
