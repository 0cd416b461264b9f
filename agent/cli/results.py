"""Export the site's results, and compare them with the radiologists' categories."""

import os
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli.options import HomeOption, JsonOption, current_user, open_site, parse_day
from agent.terminal import ProgressCounter, note, print_json, print_table, say
from birads.errors import InputError
from birads.period import Period
from birads.plurals import count_of

if TYPE_CHECKING:
    from agent.home.site import Site

app = typer.Typer(no_args_is_help=True)

OutOption = Annotated[Path, typer.Option(metavar="FILE", help="The file to create or replace.")]
FirstOption = Annotated[
    date | None,
    typer.Option(
        "--from",
        parser=parse_day,
        metavar="DATE",
        help="The first study date, such as 2024-01-31.",
    ),
]
LastOption = Annotated[
    date | None,
    typer.Option("--to", parser=parse_day, metavar="DATE", help="The last study date."),
]


@app.command()
def export(
    home: HomeOption,
    out: OutOption,
    first: FirstOption = None,
    last: LastOption = None,
    *,
    labelled: Annotated[
        bool, typer.Option("--labelled", help="Only the studies that have a label.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Write each study's result beside its label, as CSV. The results then count as shown."""
    from agent.results.csv_export import export_results

    period, site = _period(first, last), open_site(home)
    progress = ProgressCounter("studies")
    summary = export_results(
        site,
        _target(out, site.home, ".csv"),
        period,
        current_user(),
        only_labelled=labelled,
        on_row=lambda count: progress.tick("Written", count),
    )
    if as_json:
        print_json({**vars(summary), "file": out})
    else:
        say(f"Wrote {_studies(summary.studies)} {period} to {out}. The file holds patient data.")
        say(
            f"Assessed: {summary.assessed:,}. Withheld: {summary.withheld:,}. "
            f"Not assessed: {summary.not_assessed:,}. Pending: {summary.pending:,}. "
            f"With a label: {summary.labelled:,}."
        )
    if summary.shown_unlabelled:
        note(
            f"The file has the density of {_studies(summary.shown_unlabelled)} without a label. "
            "Such a study's label will count as influenced. --labelled leaves these studies out.",
            as_json=as_json,
        )
    _note_pending(site, summary.pending, summary.unread, as_json=as_json)


@app.command()
def agreement(
    home: HomeOption,
    out: OutOption,
    first: FirstOption = None,
    last: LastOption = None,
    *,
    as_json: JsonOption = False,
) -> None:
    """Write an HTML page on how well the results agree with the radiologists."""
    from agent.results.agreement import StudyOutcome, measure_served_agreement
    from agent.results.agreement_report import (
        FIGURE_TITLES,
        render_agreement_page,
        summary_rows,
        verdict,
    )
    from store import files

    period, site = _period(first, last), open_site(home)
    with files.atomic_writer(_target(out, site.home, ".html")) as file:
        report = measure_served_agreement(site, period, current_user())
        file.write(render_agreement_page(report))
    if as_json:
        print_json({**vars(report), "period": period.as_json(), "page": out})
    else:
        if rows := summary_rows(report):
            titles, *figures = zip(["", *FIGURE_TITLES], *rows, strict=True)
            print_table(titles, figures)
            say("")
        say(verdict(report))
        say(f"Wrote the page for {_studies(sum(report.studies.values()))} {period} to {out}.")
    _note_pending(site, report.studies[StudyOutcome.PENDING], report.unread, as_json=as_json)


def _period(first: date | None, last: date | None) -> Period:
    try:
        return Period(first, last)
    except InputError as error:
        raise typer.BadParameter(str(error), param_hint="--from and --to") from None


def _target(out: Path, home: Path, suffix: str) -> Path:
    """The file is replaced by a rename, which must hit neither a device nor the home's own."""
    path = Path(os.path.realpath(out))
    if str(out) == "-" or not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise InputError(f"{out} cannot be a file.", "Name a file in a folder that exists.")
    if path.is_relative_to(home.resolve()) and path.suffix != suffix:
        raise InputError(
            f"{out} is in Densa's home, among its own files.",
            f"Name a file elsewhere, or one that ends in {suffix}.",
        )
    return path


def _note_pending(site: "Site", pending: int, unread: int, *, as_json: bool) -> None:
    from store import lock

    if not (pending or unread):
        return
    counts = [f"{count_of(pending, 'study is', 'studies are')} still pending."] if pending else []
    if unread:
        counts.append(f"Left out: {_studies(unread)} whose images wait to be read.")
    if lock.is_held(site.lock):
        remedy = "Run this again once the daemon has caught up."
    else:
        remedy = "The daemon is not running. Start `densa serve`, and run this again later."
    note(" ".join([*counts, remedy]), as_json=as_json)


def _studies(count: int) -> str:
    return count_of(count, "study", "studies")
