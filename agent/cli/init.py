"""`densa init`: create a site's home directory."""

from pathlib import Path
from typing import Annotated

import typer

from agent.cli.config import warn_of_missing_secret_file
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
    dicomweb: Annotated[
        str | None,
        typer.Option(
            metavar="URL", help="A DICOMweb archive to fetch past studies from and send results to."
        ),
    ] = None,
    dicomweb_token_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A file with the bearer token for that archive."),
    ] = None,
    split_key: Annotated[
        str | None,
        typer.Option(
            metavar="TEXT",
            help="The key that assigns patients to splits. Give it to repeat an experiment.",
        ),
    ] = None,
    *,
    no_c_store: Annotated[
        bool,
        typer.Option("--no-c-store", help="Open no DICOM port. Images then arrive by STOW-RS."),
    ] = False,
) -> None:
    """Create a site's home directory."""
    from agent.home.settings.new_site import NEW_SITE_SETTINGS
    from agent.home.site import Site
    from dicom_bridge.dicomweb.url import is_url

    if no_c_store and pacs:
        raise typer.BadParameter("--pacs lists senders of C-STORE, which --no-c-store turns off.")
    if (dicomweb or dicomweb_token_file) and not is_url(dicomweb or ""):
        raise typer.BadParameter("Give --dicomweb as https://HOST[:PORT]/PATH.")
    settings = {
        "site": site,
        "dicom.port": dicom_port,
        "dicom.pacs": pacs or [],
        "http.port": http_port,
        **NEW_SITE_SETTINGS,
    }
    if dicomweb:
        settings |= {"results.pacs": dicomweb, "backfill.pacs": dicomweb}
    if dicomweb_token_file:
        settings["dicomweb.token_file"] = str(dicomweb_token_file.absolute())
    if no_c_store:
        settings["dicom.enabled"] = False
    created = Site.create(home, settings, split_key)
    say(f"Wrote {created.settings_file.path}. Start the site with `densa serve`.")
    if dicomweb:
        say(f"Results go to {dicomweb}, and backfills come from there. `densa doctor` tests it.")
    if dicomweb_token_file:
        warn_of_missing_secret_file("dicomweb.token_file", dicomweb_token_file)
    if no_c_store or (dicomweb and not pacs):
        say(
            f"Have images sent to {created.settings.stow_url}, with a token from "
            "`densa token create pacs --scope store`. Another host needs http.host and TLS."
        )
    elif not pacs:
        say("Only this host can send images until a PACS is listed in dicom.pacs.")
