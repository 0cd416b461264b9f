"""`densa init`: create a site's home directory."""

from typing import Annotated

import typer

from agent.cli.options import HomeOption
from agent.terminal import say

app = typer.Typer()


@app.command()
def init(
    home: HomeOption,
    site: Annotated[str, typer.Option(metavar="NAME", help="The site's name.")],
    dicom_port: Annotated[
        int, typer.Option(min=1, max=65535, metavar="N", help="The port of the DICOM listener.")
    ] = 11112,
    http_port: Annotated[
        int,
        typer.Option(min=1, max=65535, metavar="N", help="The port of the REST API and console."),
    ] = 8104,
    pacs: Annotated[
        list[str] | None,
        typer.Option(metavar="AET@HOST", help="A PACS that may send images. Repeatable."),
    ] = None,
    split_key: Annotated[
        str | None,
        typer.Option(
            metavar="TEXT",
            help="The key that assigns patients to splits. Give it to repeat an experiment.",
        ),
    ] = None,
) -> None:
    """Create a site's home directory."""
    from agent.home.settings.new_site import NEW_SITE_SETTINGS
    from agent.home.site import Site

    settings = {
        "site": site,
        "dicom.port": dicom_port,
        "dicom.pacs": pacs or [],
        "http.port": http_port,
        **NEW_SITE_SETTINGS,
    }
    created = Site.create(home, settings, split_key)
    say(f"Wrote {created.settings_file.path}. Start the site with `densa serve`.")
    if not pacs:
        say("Only this host can send images until a PACS is listed in dicom.pacs.")
