"""`densa inspect`: say whether DICOM files are eligible for assessment."""

from pathlib import Path
from typing import Annotated

import typer

from agent.cli.file_options import AdmitOption, PathsArgument, open_decoders, suggest_admit
from agent.cli.options import JsonOption
from agent.terminal import print_json, print_table

app = typer.Typer()


@app.command()
def inspect(
    paths: PathsArgument,
    png: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Save each rendered image as DIR/<file stem>.png."),
    ] = None,
    admit: AdmitOption = None,
    *,
    as_json: JsonOption = False,
) -> None:
    """Say whether each file would be assessed, and if not, why. It needs no site."""
    from agent.pipeline.inspect import inspect_files
    from dicom_bridge.folders import find_dicom_files

    with open_decoders(admit) as decoders:
        files = inspect_files(find_dicom_files(paths), png, decoders)
    if as_json:
        print_json(files)
        return
    rows = (
        (
            file.path,
            file.laterality,
            file.view,
            file.kind and file.kind.display_name,
            "yes" if file.eligible else f"no. {file.detail}",
        )
        for file in files
    )
    print_table(("File", "Side", "View", "Kind", "Eligible"), rows)
    suggest_admit(file.reason for file in files)
