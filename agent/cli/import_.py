"""`densa import`: store DICOM files from a folder."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from agent.cli.options import HomeOption, JsonOption, open_site
from agent.terminal import print_json, progress_bar, say, warn
from birads.plurals import count_of
from birads.reasons import Reason

app = typer.Typer()


@app.command("import")
def import_(
    folder: Annotated[
        Path, typer.Argument(help="A folder, a DICOMDIR or a file. It is not changed.")
    ],
    home: HomeOption,
    *,
    as_json: JsonOption = False,
) -> None:
    """Import DICOM files from a folder. It works whether or not the daemon runs."""
    from agent.pipeline.ingest import import_files
    from birads.slices import find_slices, min_slices, reason_among
    from dicom_bridge.decoding.pool import DecoderPool
    from dicom_bridge.folders import find_dicom_files

    site = open_site(home)
    files = find_dicom_files([folder])
    imported = known = unreadable = 0
    set_aside: Counter[Reason] = Counter()
    suspects = []  # whether they are slices shows only when all are read
    with DecoderPool(screening=lambda: site.settings.screening, background=True) as decoders:
        imports = progress_bar(import_files(site, decoders, files), "Importing", len(files))
        for file, image, is_new in imports:
            if image.reason is Reason.ERASED:
                set_aside[image.reason] += 1
                continue
            if is_new:
                imported += 1
            elif image.header:
                known += 1
            else:
                unreadable += 1
            if image.reason and image.header is None:
                warn(f"{file}: {image.reason.sentence}")
            elif is_new and image.header and min_slices(image.header.acquisition):
                suspects.append((image.header, image.reason))
            elif image.reason and is_new:
                set_aside[image.reason] += 1
    slices = find_slices(header for header, _ in suspects)
    set_aside.update(filter(None, (reason_among(slices, *each) for each in suspects)))
    if as_json:
        print_json(
            {"imported": imported, "known": known, "unreadable": unreadable, "set_aside": set_aside}
        )
    else:
        images = count_of(imported, "image")
        say(f"{images} imported, {known:,} known already, {unreadable:,} unreadable.")
        for reason, count in set_aside.items():
            say(f"Set aside {count_of(count, 'image')} ({reason}): {reason.sentence}")
    raise typer.Exit(1 if unreadable else 0)
