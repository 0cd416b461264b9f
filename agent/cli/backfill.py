"""`densa backfill`: fetch past studies from PACS."""

import time
from datetime import date
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli.options import HomeOption, JsonOption, current_user, open_site, parse_day
from agent.terminal import print_json, say, warn
from birads.errors import DensaError, NotFoundError
from birads.reasons import Reason

if TYPE_CHECKING:
    from agent.backfill.progress import BackfillProgress
    from agent.home.site import Site

app = typer.Typer()

_REPORT_SECONDS = 5


class RetrieveMethodChoice(StrEnum):
    MOVE = "move"
    GET = "get"


@app.command()
def backfill(
    home: HomeOption,
    first: Annotated[
        date | None,
        typer.Option(
            "--from",
            parser=parse_day,
            metavar="DATE",
            help="The first study date, such as 2024-01-31.",
        ),
    ] = None,
    last: Annotated[
        date | None,
        typer.Option(
            "--to",
            parser=parse_day,
            metavar="DATE",
            help="The last study date. Default: today.",
        ),
    ] = None,
    accessions: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="A file with one accession number per line, or a labels export."
        ),
    ] = None,
    encoding: Annotated[
        str, typer.Option(metavar="NAME", help="The encoding of that file.")
    ] = "utf-8-sig",
    *,
    refetch: Annotated[
        bool,
        typer.Option(
            "--refetch", help="Fetch again what was set aside, or rendered by an older version."
        ),
    ] = False,
    reason: Annotated[
        list[Reason] | None,
        typer.Option(
            metavar="CODE",
            help="Refetch only images that were set aside for this reason. Repeatable.",
        ),
    ] = None,
    pacs: Annotated[
        str | None,
        typer.Option(
            metavar="AET@HOST:PORT", help="Overrides backfill.pacs. It may be a DICOMweb URL."
        ),
    ] = None,
    method: Annotated[
        RetrieveMethodChoice | None, typer.Option(help="Overrides backfill.method.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only search and estimate.")] = False,
    detach: Annotated[
        bool, typer.Option("--detach", help="Start it, and do not wait for it.")
    ] = False,
    cancel: Annotated[bool, typer.Option("--cancel", help="Cancel the running backfill.")] = False,
    pause: Annotated[
        bool | None, typer.Option("--pause/--resume", help="Pause the backfill, or resume it.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Fetch past studies from PACS. With no option, show the progress of the running backfill."""
    from agent.backfill import request
    from agent.home.settings.pacs import valid_destination
    from ris_bridge.accessions import read_accessions

    choices = sum(map(bool, (first, accessions, refetch or reason, cancel)))
    if choices > 1 or (last and not first) or (not choices and (pacs or method or dry_run)):
        raise typer.BadParameter("Give one of --from, --accessions, --refetch and --cancel.")
    if choices and pause is not None:
        raise typer.BadParameter("Give --pause or --resume alone.")
    end = min(last, date.today()) if last else date.today()
    if first and not request.EARLIEST_DATE <= first <= end:
        raise typer.BadParameter("--from must be after 1949, and not after --to or today.")
    try:
        options = request.BackfillRequest(
            pacs=valid_destination(pacs) if pacs else None,
            method=method.value if method else None,
            dry_run=dry_run,
        )
    except ValueError as error:
        raise typer.BadParameter(f"{error}.", param_hint="--pacs") from None
    site, by = open_site(home), current_user()
    if first:
        request.request_backfill_by_dates(site, options, first, end, by)
    elif accessions:
        numbers = read_accessions(accessions, encoding)
        request.request_backfill_by_accessions(site, options, numbers, by)
    elif refetch or reason:
        request.request_refetch(site, options, reason or [], by)
    elif cancel:
        request.cancel_backfill(site, by)
    elif pause is not None:
        request.set_backfill_paused(site, by, paused=pause)
    progress = _current_progress(site) if detach or pause else _follow_progress(site)
    _print_outcome(site, progress, as_json=as_json)


def _current_progress(site: "Site") -> "BackfillProgress":
    from agent.backfill.progress import backfill_progress

    progress = backfill_progress(site)
    if progress is None or progress.state == "preparing":
        raise NotFoundError(
            "No backfill has been asked for.", "Give --from, --accessions or --refetch."
        )
    return progress


def _follow_progress(site: "Site") -> "BackfillProgress":
    """Wait for the backfill to end, and print its progress to standard error line by line."""
    from agent.backfill.progress import describe_backfill, describe_estimate
    from store import lock

    reported, reported_at, has_estimated = "", 0.0, False
    try:
        while (progress := _current_progress(site)).state in ("searching", "fetching"):
            if not lock.is_held(site.lock):
                raise DensaError(
                    "The backfill is saved, but the daemon is not running.",
                    "Start it with `densa serve`, and follow with `densa backfill`.",
                )
            if progress.state == "fetching" and progress.waiting and not has_estimated:
                warn(describe_estimate(site, progress))
                has_estimated = True
            line = describe_backfill(progress)
            if line != reported and time.monotonic() > reported_at + _REPORT_SECONDS:
                warn(line)
                reported, reported_at = line, time.monotonic()
            time.sleep(0.25)
    except KeyboardInterrupt:
        warn("The backfill continues. `densa backfill` follows it, and --cancel ends it.")
        raise
    return progress


def _print_outcome(site: "Site", progress: "BackfillProgress", *, as_json: bool) -> None:
    from agent.backfill.progress import describe_backfill, describe_estimate, list_backfill_problems

    problems = list_backfill_problems(site)
    if as_json:
        print_json(vars(progress) | {"problems": problems})
    else:
        for line in (*problems, describe_backfill(progress)):
            say(line)
        if progress.dry_run and progress.state == "done":
            say(describe_estimate(site, progress))
    raise typer.Exit(
        1 if progress.state == "done" and (progress.failed or progress.incomplete_searches) else 0
    )
